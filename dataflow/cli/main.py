"""Parses the command line, and turns our errors into one line and an exit code."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from dataflow.debug.listing import printable
from dataflow.demo.digits import run_demo
from tensor_map.errors import DataflowError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="dataflow", description="Run and inspect ONNX models.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("demo", help="classify handwritten digits").set_defaults(run=run_demo)
    try:
        parser.parse_args(arguments).run()
    except DataflowError as error:
        print(f"dataflow: {printable(str(error))}", file=sys.stderr)
        return 1
    return 0
