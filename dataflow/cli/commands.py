"""What each command does. Results go to standard output, and notes to standard error."""

from __future__ import annotations

import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from dataflow.debug.feeds.json_values import to_json
from dataflow.debug.feeds.value_files import save_values
from dataflow.debug.show.chain import Chain
from dataflow.debug.show.notation import brief
from dataflow.debug.text import Page, count_of, printable
from dataflow.debug.trace.summary import format_values
from dataflow.loading.model import load_model
from dataflow.session import InferenceSession
from tensor_map.errors import FeedError
from tensor_map.memory import process_memory
from tensor_map.specs import spec_of


def show(options: Namespace) -> None:
    if options.feeds or options.random:
        session = _session(options)
        chain = session.show(_feeds(session, options), raw=options.raw)
    elif options.dim or not options.raw:
        chain = _session(options).show(dims=dict(options.dim) or None, raw=options.raw)
    else:  # without a session, which a model whose shapes do not join cannot have
        graph = load_model(options.model, process_memory()).graph
        chain = Chain(graph, len(graph))
    if options.dot == "-":
        print(chain.to_dot())
    elif options.dot:
        if options.dot.lower().endswith((".npy", ".npz", ".pb", ".json", ".onnx")):
            raise FeedError(f"--dot would write over {options.dot!r}: put it after the feeds")
        Path(options.dot).write_text(chain.to_dot() + "\n", "utf-8")
    else:
        print(to_json(chain.to_dict()) if options.json else chain.format(_page(options)))


def run(options: Namespace) -> None:
    session = _session(options)
    names = options.fetch or [output.name for output in session.get_outputs()]
    results = dict(zip(names, session.run(names, _feeds(session, options)), strict=True))
    if options.save:
        _save(results, options.save)
    if options.json:
        print(to_json(results))
    elif not options.save:
        print(format_values(results, _page(options)))


def trace(options: Namespace) -> None:
    session = _session(options)
    traced = session.trace(_feeds(session, options), partial=True)
    print(to_json(traced.to_dict()) if options.json else traced.format(_page(options)))
    if options.save:
        _save(dict(traced), options.save)
    if traced.error is not None:
        raise traced.error


def profile(options: Namespace) -> None:
    session = _session(options)
    costs = session.profile(_feeds(session, options), runs=options.runs)
    if options.chrome_trace:
        costs.save_chrome_trace(options.chrome_trace)
    print(to_json(costs.to_dict()) if options.json else costs.format(_page(options), options.top))


def compare(options: Namespace) -> int:
    session = _session(options)
    feeds = _feeds(session, options)
    found = session.compare(feeds, options.against, rtol=options.rtol, atol=options.atol)
    print(to_json(found.to_dict()) if options.json else found.format(_page(options)))
    return 0 if found.first is None else 1


def note(text: str) -> None:
    print(f"dataflow: {printable(text)}", file=sys.stderr)


def _session(options: Namespace) -> InferenceSession:
    return InferenceSession(
        options.model,
        engine=options.engine,
        threads=options.threads,
        optimize=not options.no_optimize,
    )


def _feeds(session: InferenceSession, options: Namespace) -> dict[str, Any]:
    given = session.read_feeds(*options.feeds)
    if options.feeds and not options.random:
        if options.dim:
            raise FeedError("--dim sizes random feeds: leave it out, or add --random")
        return given
    feeds = session.random_feeds(dict(options.dim), options.seed, given=given)
    if made := [f"{name} {brief(spec_of(feeds[name]))}" for name in feeds if name not in given]:
        more = f" and {len(made) - 4} more" if len(made) > 4 else ""
        note(f"random feeds: {', '.join(made[:4])}{more}")
    return feeds


def _save(values: dict[str, Any], path: Path) -> None:
    save_values(values, path)
    note(f"saved {count_of(len(values), 'value')} to {path}")


def _page(options: Namespace) -> Page:
    page = Page()
    if sys.stdout.isatty():
        plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
        page = Page.of_terminal(colour=not plain)
    return page._replace(width=sys.maxsize) if options.wide else page
