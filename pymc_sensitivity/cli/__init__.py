"""The `pymc-sensitivity` command."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import pymc_sensitivity as pms
from pymc_sensitivity.cli import commands
from pymc_sensitivity.errors import SensitivityError

_NAME = "pymc-sensitivity"
_INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    options = vars(_parser().parse_args(arguments))
    command = options.pop("command")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            # PyTensor says this on every pip installation, and nothing here needs BLAS.
            warnings.filterwarnings("ignore", "PyTensor could not link to a BLAS")
            command(**options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough; Python must not flush to it again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (SensitivityError, OSError, UnicodeError) as error:
        _say("error", error)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def _say(kind: str, message: object) -> None:
    print(f"{_NAME}: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=_NAME, description=pms.__doc__)
    parser.add_argument("--version", action="version", version=f"{_NAME} {pms.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    example, summary, attach, report = parsers = [
        subparsers.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        for command in commands.ALL
    ]
    for subparser, command in zip(parsers, commands.ALL, strict=True):
        subparser.set_defaults(command=command)

    example.add_argument("--out", type=Path, required=True, metavar="DIR", help="where to write")
    example.add_argument(
        "--draws", type=_count, default=5000, help="draws in each of 4 chains (default: 5000)"
    )
    for subparser in (summary, attach, report):
        subparser.add_argument("trace", type=Path, metavar="TRACE.nc", help="a saved trace")
        subparser.add_argument("--var-names", nargs="+", metavar="NAME", help="select quantities")
        subparser.add_argument(
            "--filter-vars", choices=["like", "regex"], help="read --var-names as patterns"
        )
        subparser.add_argument("--prior-var-names", nargs="+", metavar="NAME", help="select priors")
    for subparser in (summary, report):
        subparser.add_argument(
            "--top", type=_count_or_all, default=20, help="rows, or 'all' (default: 20)"
        )
    summary.add_argument("--csv", action="store_true", help="print every column, as CSV")
    attach.add_argument(
        "--model",
        required=True,
        metavar="FILE.py:NAME",
        help="a Python file, which is run, and its model or a function that returns the model",
    )
    attach.add_argument("--method", choices=["auto", "series", "conditional"], default="auto")
    report.add_argument("--out", type=Path, required=True, metavar="FILE.html", help="the page")
    report.add_argument("--title", default="Prior sensitivity", help="the page's heading")
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)


def _count_or_all(text: str) -> int | None:
    return None if text == "all" else _count(text)
