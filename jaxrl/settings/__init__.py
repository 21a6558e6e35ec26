"""Declared, checked settings. Floats are traced, so they can be swept by `vmap`; the rest are static."""

from jaxrl.options.base import setting
from jaxrl.options.rules import WORDS, Need, Rule, only_if
from jaxrl.settings.base import Settings, refuse_unused

__all__ = ["WORDS", "Need", "Rule", "Settings", "only_if", "refuse_unused", "setting"]
