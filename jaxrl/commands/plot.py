"""`jaxrl plot`."""

import argparse
from pathlib import Path

import jaxrl
from jaxrl.errors import ConfigError


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    parser.add_argument(
        "--out",
        metavar="FILE",
        help="A .png, .pdf or .svg, or the numbers as .csv. [plot.png or comparison.png in the first DIR]",
    )
    parser.add_argument(
        "--metric",
        default="episode_return",
        metavar="NAME",
        help="A column of curves.csv, or evaluation_return. [episode_return]",
    )
    parser.add_argument(
        "--by", nargs="*", metavar="NAME", help="Swept settings that get their own lines. [all of them]"
    )
    parser.add_argument("--smooth", default=1, metavar="N", help="Points in a moving average. [1]")
    parser.add_argument("--labels", nargs="+", metavar="TEXT", help="A name for each DIR.")
    flags = parser.parse_args(arguments)
    if flags.labels and not len(flags.labels) == len(set(flags.labels)) == len(flags.folders):
        raise ConfigError(f"--labels needs a different name for each of the {len(flags.folders)} folders.")
    runs = [jaxrl.load(folder) for folder in flags.folders]
    out = flags.out or flags.folders[0] / ("plot.png" if len(runs) == 1 else "comparison.png")
    jaxrl.plot(
        dict(zip(flags.labels, runs, strict=True)) if flags.labels else runs,
        metric=flags.metric,
        by=flags.by and [name.replace("-", "_") for name in flags.by],
        smooth=flags.smooth,
        out=out,
    )
    print(f"Saved {out}")
