"""The commands and their options."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

import dataflow
from dataflow.cli import commands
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
        if rest and ("feeds" not in options or any(one.startswith("-") for one in rest)):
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
        _add_shared_options(one)
        return one

    show = add(commands.show, "print the chain of nodes; with sizes or feeds, its plan too")
    show.add_argument("--raw", action="store_true", help="the chain before the passes")
    show.add_argument("--dot", nargs="?", const="-", metavar="FILE", help="write Graphviz instead")

    run = add(commands.run, "run the model, and print or save the results")
    run.add_argument(
        "--fetch", action="append", metavar="NAME", help="any value, in place of the outputs"
    )
    run.add_argument("-o", "--save", type=Path, metavar="FILE", help=".npz, .json, .npy or .pb")

    trace = add(commands.trace, "print each value's range, and find the first NaN or infinity")
    trace.add_argument("-o", "--save", type=Path, metavar="FILE", help="all values: .npz or .json")

    profile = add(commands.profile, "time each node and operator")
    profile.add_argument("--runs", type=_count, metavar="N", help="default: a third of a second's")
    profile.add_argument(
        "--top",
        type=_count,
        default=20,
        metavar="N",
        help="the N slowest nodes; 0 for all in order",
    )
    profile.add_argument("--chrome-trace", type=Path, metavar="FILE", help="write one as well")

    compare = add(commands.compare, "find the first node that differs from a reference")
    compare.add_argument("--against", choices=("numpy", "onnxruntime"), default="numpy")
    compare.add_argument("--rtol", type=float, help="relative tolerance; by default set by dtype")
    compare.add_argument("--atol", type=float, help="absolute tolerance; by default set by scale")

    demo = subparsers.add_parser("demo", help="classify handwritten digits")
    demo.set_defaults(command=lambda options: run_demo())
    return parser


def _add_shared_options(parser: Parser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an .onnx file")
    parser.add_argument("feeds", nargs="*", default=[], metavar="FEED", help=_FEED_HELP)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--wide", action="store_true", help="shorten nothing")
    random = parser.add_argument_group("random feeds, used where no FEED is given")
    random.add_argument(
        "--dim",
        action="append",
        type=_dimension,
        default=[],
        metavar="NAME=SIZE",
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
