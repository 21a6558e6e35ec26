"""`jaxrl export`."""

import argparse

import jaxrl
from jaxrl.commands import flags


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    flags.add_member(parser)
    parser.add_argument("--out", metavar="FILE", help="End it in .onnx for ONNX. [DIR/policy.jaxexport]")
    parser.add_argument("--sample", action="store_true", help="Sample actions, from a seed as last argument.")
    typed = parser.parse_args(arguments)
    run, member = flags.open_member(typed)
    out = typed.out or typed.folder / "policy.jaxexport"
    program = jaxrl.export(run.policy(member), out, greedy=not typed.sample)
    if hasattr(program, "graph"):
        takes, gives = (", ".join(x.name for x in own) for own in (program.graph.input, program.graph.output))
        print(f"Saved {out}: member {member}, from {takes} to {gives}.")
        return
    takes, gives = (", ".join(map(str, types)) for types in (program.in_avals, program.out_avals))
    print(f"Saved {out}: member {member}, from {takes} to {gives}.")
    print("Open it with jax.export.deserialize(bytearray(FILE_BYTES)), and run it with .call(...).")
