"""`jaxrl compare`."""

import argparse
from pathlib import Path

import jaxrl
from jaxrl import files
from jaxrl.errors import ConfigError
from jaxrl.reports import markup


def main(parser: argparse.ArgumentParser, arguments: list[str]) -> None:
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR")
    parser.add_argument(
        "--out", default="comparison", metavar="DIR", help="For figures and tables. [comparison]"
    )
    parser.add_argument("--metric", default="return", metavar="NAME", help="Or an info metric. [return]")
    parser.add_argument("--labels", nargs="+", metavar="TEXT", help="The method of each DIR. [its algorithm]")
    parser.add_argument("--smooth", default=1, metavar="N", help="Points in a moving average. [1]")
    parser.add_argument(
        "--range",
        action="append",
        metavar="TASK=LOW,HIGH",
        help="Scores of 0 and 1. Repeatable. [those seen]",
    )
    flags = parser.parse_args(arguments)
    if flags.labels and len(flags.labels) != len(flags.folders):
        raise ConfigError(f"--labels needs a name for each of the {len(flags.folders)} folders.")
    runs = [jaxrl.load(folder) for folder in flags.folders]
    methods: dict[str, list] = {}
    for label, run in zip(flags.labels or (), runs, strict=False):
        methods[label] = [*methods.get(label, ()), run]
    ranges = flags.range and {
        task: ends.split(",") for task, _, ends in (x.rpartition("=") for x in flags.range)
    }
    comparison, out = (
        jaxrl.compare(methods or runs, metric=flags.metric, ranges=ranges),
        files.local_path(flags.out),
    )
    comparison.plot(smooth=flags.smooth, out=out / "curves.png")
    comparison.profile(out=out / "profile.png")
    for kind in ("md", "tex", "csv"):
        comparison.table(out / f"table.{kind}")
    files.write_text(out / "improvement.csv", markup.to_csv(comparison.improvement()))
    print(f"{comparison.text()}\nSaved figures and tables in {out}")
