"""The `jaxrl` command. It imports JAX only once it has work to do."""

import argparse
import gc
import importlib
import re
import sys
from collections.abc import Sequence

import jaxrl
from jaxrl import caches
from jaxrl.errors import ConfigError, NonFiniteError

_COMMANDS = {
    "train": "Train an algorithm on an environment, as in: jaxrl train ppo CartPole-v1",
    "resume": "Continue or extend a saved run.",
    "eval": "Evaluate the policy of a saved run.",
    "plot": "Draw the learning curves of one saved run, or compare several.",
    "compare": "Compare algorithms over tasks, from saved runs.",
    "render": "Write a GIF of one episode of a saved run's policy.",
    "export": "Write a saved run's policy as a program that runs without jaxrl.",
    "bench": "Time a job, as in: jaxrl bench ppo CartPole-v1. Alone, try this machine and its GPU.",
    "list": "Show the algorithms, the environments and the tuned presets.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Returns 0, 2 for bad input, 1 for a failed run, or 130 for Ctrl-C."""
    parser = argparse.ArgumentParser(
        prog="jaxrl",
        description=jaxrl.__doc__,
        epilog="commands:\n"
        + "".join(f"  {name:8}{text}\n" for name, text in _COMMANDS.items())
        + "\n`jaxrl COMMAND --help` shows a command's flags, and `jaxrl train ppo --help` an algorithm's.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"jaxrl {jaxrl.__version__}")
    parser.add_argument("command", choices=_COMMANDS, metavar="COMMAND", help=" | ".join(_COMMANDS))
    arguments = list(sys.argv[1:] if argv is None else argv)
    command = parser.parse_args(arguments[:1]).command
    own_parser = argparse.ArgumentParser(
        f"jaxrl {command}", description=_COMMANDS[command], allow_abbrev=False
    )
    try:
        importlib.import_module(f"jaxrl.commands.{command}").main(own_parser, _with_signs(arguments[1:]))
    except ConfigError as error:
        return _fail(error, 2)
    except (NonFiniteError, OSError) as error:
        if hasattr(error, "__notes__"):
            # It is an environment's own, and its author needs the traceback.
            raise
        return _fail(error, 1)
    except KeyboardInterrupt:
        return _fail("Interrupted.", 130)
    return 0


def run() -> None:
    """The command as a whole process."""
    # Imports and traces make a great many objects, and few cycles.
    gc.set_threshold(200_000)
    caches.keeps_traces = True
    code = main()
    # Otherwise Python scans every object of JAX's for cycles on its way out, which takes most of a second.
    gc.freeze()
    sys.exit(code)


def _with_signs(arguments: list[str]) -> list[str]:
    """`--flag -1e-1` as `--flag=-1e-1`, since argparse would take that number for a flag."""
    joined: list[str] = []
    for word in arguments:
        if re.match(r"-\.?\d", word) and joined and re.fullmatch(r"--[\w-]+", joined[-1]):
            word = f"{joined.pop()}={word}"
        joined.append(word)
    return joined


def _fail(cause: object, code: int) -> int:
    print(f"jaxrl: {cause}", file=sys.stderr)
    return code
