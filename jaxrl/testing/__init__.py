"""The conformance suite: what every algorithm must do, built in or your own."""

from jaxrl.testing.conformance import CHECKS, check_algorithm
from jaxrl.testing.probes import PROBES, Probe
from jaxrl.testing.subject import ConformanceError, Subject

__all__ = ["CHECKS", "PROBES", "ConformanceError", "Probe", "Subject", "check_algorithm"]
