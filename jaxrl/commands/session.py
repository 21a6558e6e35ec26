"""What the commands that train share: their flags, the start of the process, and the closing report."""

import argparse
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxrl.errors import ConfigError, NonFiniteError

_MOST_ROWS = 40


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--quiet", action="store_true", help="Show no settings and no progress bar.")
    parser.add_argument(
        "--devices", type=int, metavar="N", help="Devices or CPU cores to use. [as many as help]"
    )
    group = parser.add_argument_group("several hosts")
    group.add_argument("--distributed", action="store_true", help="Join a Slurm, MPI or TPU-pod job.")
    group.add_argument(
        "--coordinator", metavar="HOST:PORT", help="Join a job launched by hand, with the next two."
    )
    group.add_argument("--num-processes", type=int, metavar="N")
    group.add_argument("--process-id", type=int, metavar="N")


def use_compilation_cache() -> None:
    """Keep compiled programs between commands, unless the user has chosen a folder."""
    import jax
    import platformdirs

    if jax.distributed.is_initialized():
        # Only process 0 would write it. Skipping a compilation that the others begin can leave them waiting.
        return
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(platformdirs.user_cache_path("jaxrl") / "jax"))
        jax.config.update("jax_compilation_cache_max_size", 2**30)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def join_hosts(flags: argparse.Namespace) -> None:
    """Call this before anything makes an array, which would start JAX without the other hosts."""
    by_hand = flags.coordinator, flags.num_processes, flags.process_id
    if by_hand.count(None) not in (0, 3):
        raise ConfigError("--coordinator, --num-processes and --process-id go together.")
    if not (flags.coordinator or flags.distributed):
        return
    import jax

    try:
        if flags.coordinator:
            jax.distributed.initialize(*by_hand, cluster_detection_method="deactivate")
        else:
            jax.distributed.initialize()
    except ValueError as error:
        raise ConfigError(f"Could not join the other hosts: {error}") from error


def run_and_report(train: Callable[[], Any], folder: Path) -> None:
    try:
        _report(train(), folder)
    except NonFiniteError as error:
        _report(error.run, folder)
        raise
    except ConfigError:
        raise
    except BaseException:
        if (folder / "summary.json").exists():
            print(f"Continue with: jaxrl resume {shlex.quote(str(folder))}", file=sys.stderr)
        raise


def _report(run: Any, folder: Path) -> None:
    import jax

    if jax.process_index() > 0:
        return
    table, summary = run.table(), run.summary
    if len(table) > 1:
        print(table.to_string(max_rows=_MOST_ROWS, formatters={"return": "{:.1f}".format}))
    returns = table["return"].dropna()
    if len(returns):
        spread = f" +- {returns.std():.1f} over {len(returns)} members" if len(returns) > 1 else ""
        print(f"Mean greedy return {returns.mean():.1f}{spread} after {run.env_steps.max():,} steps.")
    for kernels in summary["kernels"][:1]:
        for part, status in kernels.items():
            if part != "all" and status != "fused":
                print(f"The {part} ran on XLA: {status.removeprefix('xla: ')}.")
    rate = run.env_steps.sum() / max(summary["train_seconds"], 1e-9)
    print(
        f"Compiled in {summary['compile_seconds']:.1f} s and trained in {summary['train_seconds']:.1f} s "
        f"({rate:,.0f} steps/s). Saved in {folder}"
    )
