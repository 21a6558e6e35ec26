"""`jaxrl eval`."""

import argparse

import jaxrl
from jaxrl.commands import session
from jaxrl.errors import ConfigError
from jaxrl.training.job import as_arguments


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("--member", type=int, metavar="N", help="Whose policy. [the best]")
    parser.add_argument("--episodes", default=128, metavar="N", help="[128]")
    parser.add_argument("--seed", default=0, metavar="N", help="Seeds the episodes. [0]")
    parser.add_argument("--sample", action="store_true", help="Sample actions instead of acting greedily.")
    flags = parser.parse_args(arguments)
    session.use_compilation_cache()
    run = jaxrl.load(flags.folder)
    config = run.summary["config"]
    if "env" in config.get("custom", ()):
        raise ConfigError(
            "This run used an environment object, which a file cannot hold. Use jaxrl.evaluate."
        )
    member = run.best if flags.member is None else flags.member
    policy = run.policy(member)
    swept = as_arguments(run.members[member]["settings"]).get("env_params", {})
    returns = jaxrl.evaluate(
        policy,
        config["env"],
        flags.episodes,
        flags.seed,
        greedy=not flags.sample,
        env_params=config.get("env_params", {}) | swept,
        env_kwargs=config.get("env_kwargs"),
    )
    print(
        f"Member {member} on {config['env']}: mean return {returns.mean():.1f} +- {returns.std():.1f} "
        f"over {len(returns)} episodes (from {returns.min():.1f} to {returns.max():.1f})."
    )
