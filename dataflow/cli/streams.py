"""Results go to standard output, and notes to standard error."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from typing import Any

from dataflow.debug.feeds.json_values import to_json
from dataflow.debug.text import Page, printable


def note(text: str) -> None:
    print(f"dataflow: {printable(text)}", file=sys.stderr)


def print_report(report: Any, options: Namespace, **choices: Any) -> None:
    """`choices` are for the report's `format`."""
    print(
        to_json(report.to_dict()) if options.json else report.format(page_for(options), **choices)
    )


def page_for(options: Namespace) -> Page:
    page = Page()
    if sys.stdout.isatty():
        plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        page = Page.of_terminal(colour=not plain)
    return page._replace(width=sys.maxsize) if options.wide else page
