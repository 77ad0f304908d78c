"""`mogrpo-report`: writes the report of runs that are finished, going or crashed."""

import argparse
from pathlib import Path

from lit_mogrpo.cli.messages import short_errors
from lit_mogrpo.report import write_report


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="mogrpo-report",
        description="Write one offline page on runs, whether finished, still going or crashed.",
        epilog="To compare two runs: mogrpo-report runs/mo_grpo runs/grpo",
    )
    parser.add_argument(
        "runs",
        nargs="+",
        type=Path,
        metavar="RUN",
        help="a folder of a run or an evaluation, or one of such folders",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        help="by default report.html, in the run's folder or for several in this one",
    )
    arguments = parser.parse_args()
    with short_errors():
        print(write_report(arguments.runs, arguments.output))
