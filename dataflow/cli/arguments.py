"""The commands and their options."""

from __future__ import annotations

import argparse
import csv
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import dataflow
from dataflow.cli import caching, commands
from dataflow.debug.text import printable
from dataflow.demo.digits import run_demo
from dataflow.settings import ENGINES

_FEED_HELP = (
    "a .npy, .npz, .pb or .json file, a folder of input_N.pb, NAME=FILE, or NAME=JSON as in "
    "x=[[1,2]]"
)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)}\nSee `{self.prog} --help`.\n")

    def parse_options(self, arguments: Sequence[str]) -> argparse.Namespace:
        """Feeds may follow options, which argparse does not allow in a subcommand."""
        options, rest = self.parse_known_args(arguments or ["--help"])
        if rest and (
            "feeds" not in options or any(one.startswith("-") and one != "-" for one in rest)
        ):
            self.error(f"unrecognized arguments: {' '.join(rest)}")
        if rest:
            options.feeds = [*options.feeds, *rest]
        return options


def make_parser() -> Parser:
    parser = Parser(prog="dataflow", description="Run and inspect ONNX models.")
    parser.add_argument("--version", action="version", version=dataflow.__version__)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(command: Callable[[argparse.Namespace], int | None], summary: str) -> Parser:
        one = subparsers.add_parser(command.__name__, help=summary, description=summary)
        one.set_defaults(command=command)
        _add_shared_options(one, _SIZES.get(command, (_dimension, "NAME=SIZE")))
        return one

    _add_show_options(
        add(commands.show, "print the chain of nodes; with sizes or feeds, its plan too")
    )
    _add_run_options(add(commands.run, "run the model on feeds or on a table's rows"))

    trace = add(commands.trace, "print each value's range, and find the first NaN or infinity")
    trace.add_argument("-o", "--save", type=Path, metavar="FILE", help="all values: .npz or .json")
    trace.add_argument(
        "--fail-on-nan", action="store_true", help="exit with 1 if it finds a NaN or an overflow"
    )

    _add_profile_options(add(commands.profile, "time each node and operator"))
    add(commands.explain, "say what is slow and what to do about it, costliest first")
    _add_bench_options(add(commands.bench, "time a call, beside onnxruntime or another model"))

    compare = add(commands.compare, "find the first node that differs from a reference")
    compare.add_argument(
        "--against",
        default="numpy",
        metavar="REFERENCE",
        help="numpy (the default), onnxruntime, another .onnx file, or values in an .npz file",
    )
    compare.add_argument("--all", action="store_true", help="list every value")
    _add_tolerances(compare)

    add(caching.compile, "prepare the model now, so that the next process starts from that")
    cache = subparsers.add_parser("cache", help="list or clear the prepared models and kernels")
    cache.set_defaults(command=caching.cache)
    cache.add_argument("action", nargs="?", choices=("list", "clear"), default="list")
    cache.add_argument("--json", action="store_true", help="print JSON")

    demo = subparsers.add_parser("demo", help="classify handwritten digits")
    demo.set_defaults(command=lambda options: run_demo())
    return parser


def _add_show_options(show: Parser) -> None:
    show.add_argument("--raw", action="store_true", help="the chain before the passes")
    show.add_argument("--all", action="store_true", help="fold no repeated block")
    show.add_argument("--match", metavar="REGEX", help="the nodes with such a name or operator")
    show.add_argument("--around", metavar="NAME", help="a node or value, and its neighbours")
    form = show.add_mutually_exclusive_group()
    form.add_argument("--node", metavar="N", help="one node whole, by its position or name")
    form.add_argument("--dot", nargs="?", const="-", metavar="FILE", help="write Graphviz instead")
    form.add_argument("--html", metavar="FILE", help="write a page, with times, ranges and memory")


def _add_run_options(run: Parser) -> None:
    run.add_argument(
        "--fetch",
        action="append",
        metavar="NAME",
        help="any value in place of the outputs, by name or as '#17'",
    )
    run.add_argument(
        "-o",
        "--save",
        type=Path,
        metavar="FILE",
        help=".npz, .json, .npy or .pb; for a table .csv, .tsv or .jsonl",
    )
    table = run.add_argument_group("a table: a FEED that is a .csv, .tsv or .jsonl file, or -")
    table.add_argument("--columns", type=_names, metavar="A,B", help="those for the only input")
    table.add_argument("--keep", type=_names, default=[], metavar="A,B", help="copy to the scores")
    table.add_argument("--encoding", default="utf-8", help="of the table; by default UTF-8")
    table.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether a line names the columns"
    )
    table.add_argument("--decimal-comma", action="store_true", help="read 1,5 as 1.5")
    table.add_argument("--batch-size", type=_count, metavar="N", help="the most rows in a call")


def _add_profile_options(profile: Parser) -> None:
    profile.add_argument("--runs", type=_count, metavar="N", help="default: a third of a second's")
    profile.add_argument(
        "--top",
        type=_count,
        default=20,
        metavar="N",
        help="the N slowest nodes; 0 for all in order",
    )
    profile.add_argument(
        "--by", choices=("node", "module"), default="node", help="module: the exporter's scopes"
    )
    profile.add_argument("--chrome-trace", type=Path, metavar="FILE", help="write one as well")


def _add_bench_options(bench: Parser) -> None:
    bench.add_argument(
        "--against",
        metavar="RIVAL",
        help="onnxruntime (the default, if it is installed), numpy, another .onnx file, or none",
    )
    bench.add_argument("--min-lead", type=_positive, metavar="X", help="exit with 1 below it")
    bench.add_argument("--seconds", type=_positive, default=2.0, help="for each row; by default 2")
    _add_tolerances(bench)


def _add_tolerances(parser: Parser) -> None:
    parser.add_argument("--rtol", type=float, help="relative tolerance; by default set by dtype")
    parser.add_argument("--atol", type=float, help="absolute tolerance; by default set by scale")
    parser.add_argument(
        "--min-snr", type=float, metavar="DB", help="accept values with this signal-to-noise ratio"
    )


def _add_shared_options(parser: Parser, sizes: tuple[Callable[[str], Any], str]) -> None:
    parser.add_argument("model", metavar="MODEL", help="an .onnx file")
    parser.add_argument("feeds", nargs="*", default=[], metavar="FEED", help=_FEED_HELP)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--wide", action="store_true", help="shorten nothing")
    random = parser.add_argument_group("random feeds, used where no FEED is given")
    random.add_argument(
        "--dim",
        action="append",
        type=sizes[0],
        default=[],
        metavar=sizes[1],
        help="an open axis, by its name, the start of that, or INPUT:AXIS",
    )
    random.add_argument("--seed", type=_count, default=0, metavar="N")
    random.add_argument("--random", action="store_true", help="fill the inputs that no FEED gives")
    session = parser.add_argument_group("the session")
    session.add_argument("--engine", choices=ENGINES)
    session.add_argument("--threads", type=_count, metavar="N")
    session.add_argument("--no-optimize", action="store_true", help="skip the passes")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, got {text!r}")
    return int(text)


def _dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=SIZE, as in batch=4, got {text!r}")
    return name, int(size)


def _dimensions(text: str) -> tuple[str, list[int]]:
    name, _, sizes = text.rpartition("=")
    if not name or not all(size.strip().isdecimal() for size in sizes.split(",")):
        raise argparse.ArgumentTypeError(f"expected NAME=SIZES, as in batch=1,8,64, got {text!r}")
    return name, [int(size) for size in sizes.split(",")]


def _dimension_range(text: str) -> tuple[str, range]:
    name, _, sizes = text.rpartition("=")
    least, _, most = sizes.partition("..")
    most = most or least
    if not name or not (least.isdecimal() and most.isdecimal()) or int(least) > int(most):
        raise argparse.ArgumentTypeError(f"expected NAME=SIZES, as in batch=1..64, got {text!r}")
    return name, range(int(least), int(most) + 1)


#: How the commands that take more than one size for an axis read them, and how help spells that.
_SIZES: dict[object, tuple[Callable[[str], Any], str]] = {
    commands.bench: (_dimensions, "NAME=SIZE,..."),
    caching.compile: (_dimension_range, "NAME=LEAST..MOST"),
}


def _positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"expected a number above zero, got {text!r}")


def _names(text: str) -> list[str]:
    """As a line of CSV, so that a name with a comma can be quoted."""
    with suppress(csv.Error):
        if names := [name.strip() for name in next(csv.reader([text], skipinitialspace=True))]:
            return names
    raise argparse.ArgumentTypeError(f"expected names, as in age,income, got {text!r}")
