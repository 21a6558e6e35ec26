"""`jaxrl render`."""

import argparse

import jaxrl
from jaxrl.commands import flags, session
from jaxrl.reports.video import VideoSettings
from jaxrl.training.config import member_env


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    flags.add_member(parser)
    parser.add_argument("--out", metavar="FILE.gif", help="[DIR/episode.gif]")
    parser.add_argument("--sample", action="store_true", help="Sample actions instead of acting greedily.")
    flags.add_env(parser)
    flags.add_settings(parser, "the video", VideoSettings)
    typed = parser.parse_args(arguments)
    session.use_compilation_cache()
    run, member = flags.open_member(typed)
    video = jaxrl.render(
        run.policy(member),
        member_env(run.summary, member, env=typed.env),
        typed.out or typed.folder / "episode.gif",
        greedy=not typed.sample,
        **{name: value for name, value in vars(typed).items() if name in VideoSettings.rules()},
    )
    cut = "" if video.finished else ", cut off by --max-steps"
    print(
        f"Saved {video.path}: member {member}, return {video.episode_return:.1f} in {video.steps} steps{cut}."
    )
