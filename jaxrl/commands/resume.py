"""`jaxrl resume`."""

import argparse
from pathlib import Path
from typing import Any

import jaxrl
from jaxrl.commands import session
from jaxrl.commands.flags import add_env, env_name
from jaxrl.errors import ConfigError


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--steps", metavar="N", help="A new total budget. [the run's own]")
    parser.add_argument("--backend", metavar="auto|xla|fused", help="What runs the updates. [the run's own]")
    add_env(parser)
    parser.add_argument("--eval-env", type=env_name, metavar="ENV", help="Again, if it was MODULE:NAME.")
    session.add_flags(parser)
    flags = parser.parse_args(arguments)
    session.join_hosts(flags)
    session.use_compilation_cache()
    algo = None if flags.env is None else _rebuild(flags.folder, flags.env, flags.backend)
    session.run_and_report(
        lambda: jaxrl.resume(
            flags.folder,
            flags.steps,
            algo=algo,
            eval_env=flags.eval_env,
            backend=flags.backend,
            progress=not flags.quiet,
            devices=flags.devices,
        ),
        flags.folder,
    )


def _rebuild(folder: Path, env: str, backend: str | None) -> Any:
    # Importing gymnax makes arrays, so the hosts must meet first.
    from jaxrl.envs.names import proper_name
    from jaxrl.training.run_folder import saved_job

    summary = jaxrl.load(folder).summary
    saved = summary["config"]
    if proper_name(env) != saved["env"]:
        raise ConfigError(f"--env is {env!r}, but a run can continue only on its own, {saved['env']!r}.")
    return saved_job(summary, None, backend or saved.get("backend", "auto"), env=env).algo
