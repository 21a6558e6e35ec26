"""`jaxrl eval`."""

import argparse

from jaxrl.commands import flags, session
from jaxrl.training.config import eval_env_of, member_env
from jaxrl.training.evaluation import play


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    flags.add_member(parser)
    parser.add_argument("--episodes", default=128, metavar="N", help="[128]")
    parser.add_argument("--seed", default=0, metavar="N", help="Seeds the episodes. [0]")
    parser.add_argument("--max-steps", metavar="N", help="Cut episodes here. [100000, or a later time limit]")
    parser.add_argument("--sample", action="store_true", help="Sample actions instead of acting greedily.")
    parser.add_argument(
        "--sweep",
        action="append",
        metavar="NAME=A,B",
        help="All members, at each value of a parameter. Repeatable.",
    )
    flags.add_env(parser)
    typed = parser.parse_args(arguments)
    session.use_compilation_cache()
    run, member = flags.open_member(typed)
    options = {"episodes": typed.episodes, "seed": typed.seed, "max_steps": typed.max_steps}
    options["greedy"] = not typed.sample
    policy = run.policy(member)
    env = (None if typed.env else eval_env_of(run.summary["config"])) or member_env(
        run.summary, member, typed.env
    )
    if typed.sweep:
        sweep = flags.as_table("--sweep", map(flags.parse_sweep, typed.sweep))
        table = run.evaluate(typed.env and env, sweep=sweep, **options)
        shown = table if typed.member is None else table[table["member"] == member % len(run.members)]
        print(shown.to_string(index=False))
        return
    played = play(policy, env.reading(run.summary["config"].get("info_metrics"), None), **options)
    returns = played.episode_return
    print(
        f"Member {member} on {env.name}: mean return {returns.mean():.1f} +- {returns.std():.1f} "
        f"over {len(returns)} episodes (from {returns.min():.1f} to {returns.max():.1f})."
    )
    for name, values in played.info.items():
        print(f"Mean {name}: {values.mean():.4g}")
