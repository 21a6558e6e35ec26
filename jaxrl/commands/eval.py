"""`jaxrl eval`."""

import argparse

import jaxrl
from jaxrl.commands import flags, session
from jaxrl.training.config import member_env


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    flags.add_member(parser)
    parser.add_argument("--episodes", default=128, metavar="N", help="[128]")
    parser.add_argument("--seed", default=0, metavar="N", help="Seeds the episodes. [0]")
    parser.add_argument("--max-steps", metavar="N", help="Cut episodes here. [100000, or a later time limit]")
    parser.add_argument("--sample", action="store_true", help="Sample actions instead of acting greedily.")
    flags.add_env(parser)
    typed = parser.parse_args(arguments)
    session.use_compilation_cache()
    run, member = flags.open_member(typed)
    policy, env = run.policy(member), member_env(run.summary, member, typed.env)
    returns = jaxrl.evaluate(
        policy, env, typed.episodes, typed.seed, greedy=not typed.sample, max_steps=typed.max_steps
    )
    print(
        f"Member {member} on {env.name}: mean return {returns.mean():.1f} +- {returns.std():.1f} "
        f"over {len(returns)} episodes (from {returns.min():.1f} to {returns.max():.1f})."
    )
