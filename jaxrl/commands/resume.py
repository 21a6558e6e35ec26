"""`jaxrl resume`."""

import argparse
from pathlib import Path

import jaxrl
from jaxrl.commands import session


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--steps", metavar="N", help="A new total budget. [the run's own]")
    session.add_flags(parser)
    flags = parser.parse_args(arguments)
    session.start(flags)
    session.run_and_report(
        lambda: jaxrl.resume(flags.folder, flags.steps, progress=not flags.quiet, devices=flags.devices),
        flags.folder,
    )
