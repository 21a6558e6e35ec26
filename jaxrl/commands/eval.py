"""`jaxrl eval`."""

import argparse

import jaxrl
from jaxrl.commands import session
from jaxrl.commands.flags import add_env
from jaxrl.training.config import member_env


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("--member", type=int, metavar="N", help="Whose policy. [the best]")
    parser.add_argument("--episodes", default=128, metavar="N", help="[128]")
    parser.add_argument("--seed", default=0, metavar="N", help="Seeds the episodes. [0]")
    parser.add_argument("--sample", action="store_true", help="Sample actions instead of acting greedily.")
    add_env(parser)
    flags = parser.parse_args(arguments)
    session.use_compilation_cache()
    run = jaxrl.load(flags.folder)
    member = run.best if flags.member is None else flags.member
    policy, env = run.policy(member), member_env(run.summary, member, flags.env)
    returns = jaxrl.evaluate(policy, env, flags.episodes, flags.seed, greedy=not flags.sample)
    print(
        f"Member {member} on {env.name}: mean return {returns.mean():.1f} +- {returns.std():.1f} "
        f"over {len(returns)} episodes (from {returns.min():.1f} to {returns.max():.1f})."
    )
