"""`jaxrl export`."""

import argparse
from pathlib import Path

import jaxrl


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--out", metavar="FILE", help="[DIR/policy.jaxexport]")
    parser.add_argument("--member", type=int, metavar="N", help="Whose policy. [the best]")
    parser.add_argument("--sample", action="store_true", help="Sample actions, from a seed as last argument.")
    flags = parser.parse_args(arguments)
    run = jaxrl.load(flags.folder)
    member = run.best if flags.member is None else flags.member
    out = flags.out or flags.folder / "policy.jaxexport"
    program = jaxrl.export(run.policy(member), out, greedy=not flags.sample)
    takes, gives = (", ".join(map(str, types)) for types in (program.in_avals, program.out_avals))
    print(f"Saved {out}: member {member}, from {takes} to {gives}.")
    print("Open it with jax.export.deserialize(bytearray(FILE_BYTES)), and run it with .call(...).")
