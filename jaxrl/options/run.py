"""The settings of a run, beside those of its algorithm."""

from jaxrl.options.base import Options, setting

MAX_MEMBERS = 100_000


class RunSettings(Options):
    steps: int | None = setting(
        None,
        "Ceiling on each member's environment steps; the preset's by default.",
        at_least=1,
        at_most=2**53,
    )
    seeds: int = setting(1, "How many seeds to train.", at_least=1, at_most=MAX_MEMBERS)
    seed: int = setting(0, "The first seed; the others follow it.", at_least=0, at_most=2**31 - 1)
    eval_episodes: int | None = setting(
        None, "Greedy episodes in each evaluation; 128, or 16 on the host.", at_least=1, at_most=1_000_000
    )
    eval_max_steps: int | None = setting(
        None,
        "Cut an evaluation's episodes here; by default at 100,000 steps, or the time limit if that is later.",
        at_least=1,
        at_most=2**31 - 1,
    )
    eval_every: int | None = setting(None, "Also evaluate after every so many steps.", at_least=1)
    select_by: str = setting("return", "What makes a member best: an info metric; -NAME for its lowest.")
    checkpoint_seconds: float = setting(60.0, "Time between checkpoints.", at_least=0)
