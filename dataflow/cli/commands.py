"""What each command does. One that finds a fault returns the exit code."""

from __future__ import annotations

import importlib.util
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dataflow.cli.streams import note, page_for, print_report
from dataflow.debug.compare.two_models import read_saved
from dataflow.debug.feeds.json_values import to_json
from dataflow.debug.feeds.value_files import save_values
from dataflow.debug.scopes import Scopes
from dataflow.debug.show.chain import Chain
from dataflow.debug.show.notation import brief
from dataflow.debug.text import count_of, some_of
from dataflow.debug.trace.summary import format_values
from dataflow.loading.model import load_model
from dataflow.session import InferenceSession
from tensor_map.errors import DataflowError, FeedError
from tensor_map.memory.allocation import process_memory
from tensor_map.process.uninterrupted import imported
from tensor_map.sizes.specs import spec_of

_TABLES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson")
_WORTH_KEEPING = (".npy", ".npz", ".pb", ".json", ".onnx", ".csv")


def show(options: Namespace) -> None:
    if options.html:
        return _write_page(options)
    view = {"fold": not options.all, "match": options.match, "around": options.around}
    if options.feeds or options.random:
        session = _session(options)
        chain = session.show(_feeds(session, options), raw=options.raw, **view)
    elif options.dim or not options.raw:
        chain = _session(options).show(dims=dict(options.dim) or None, raw=options.raw, **view)
    else:  # without a session, which a model whose shapes do not join cannot have
        model = load_model(options.model, process_memory())
        chain = Chain(model.graph, len(model.graph)).viewed(Scopes(model.outline), **view)
    if options.dot:
        _write(chain.to_dot(), options.dot, "--dot")
    else:
        print_report(chain if options.node is None else chain.node(options.node), options)


def run(options: Namespace) -> None:
    session = _session(options)
    tables = [one for one in options.feeds if _is_table(one, session)]
    if len(tables) > 1:
        raise FeedError(f"one table is scored at a time; got {tables[0]!r} and {tables[1]!r}")
    if tables:
        imported("dataflow.cli.scoring").score_table(session, tables[0], options)
        return
    if options.columns or options.keep or options.batch_size or options.decimal_comma:
        raise FeedError("these options are for a table: name a .csv, .tsv or .jsonl file, or -")
    names = options.fetch or [output.name for output in session.get_outputs()]
    results = session.fetch(names, _feeds(session, options))
    if options.save:
        _save(results, options.save)
    if options.json:
        print(to_json(results))
    elif not options.save:
        print(format_values(results, page_for(options)))


def trace(options: Namespace) -> int:
    session = _session(options)
    traced = session.trace(_feeds(session, options), partial=True)
    print_report(traced, options)
    if options.save:
        values = dict(traced)
        others = [name for name, value in values.items() if not isinstance(value, np.ndarray)]
        if others and options.save.suffix.lower() == ".npz":
            note(f"left out, since only a .json file holds more than tensors: {some_of(others, 4)}")
            values = {name: value for name, value in values.items() if name not in others}
        _save(values, options.save)
    if traced.error is not None:
        raise traced.error
    return int(options.fail_on_nan and traced.has_fault)


def profile(options: Namespace) -> None:
    session = _session(options)
    costs = session.profile(_feeds(session, options), runs=options.runs)
    if options.chrome_trace:
        costs.save_chrome_trace(options.chrome_trace)
    print_report(costs, options, top=options.top, by=options.by)


def explain(options: Namespace) -> None:
    session = _session(options)
    as_saved = session.read_feeds(*options.feeds, convert=False)
    print_report(session.explain(_feeds(session, options) | as_saved), options)


def compare(options: Namespace) -> int:
    session, saved = _session(options), {}
    if options.against.lower().endswith(".npz") and not options.feeds:  # a trace's has the feeds
        inputs = session.raw_graph.inputs
        saved = {name: one for name, one in read_saved(options.against).items() if name in inputs}
    feeds = _feeds(session, options, saved)
    found = session.compare(feeds, options.against, **_tolerances(options))
    print_report(found, options, every_value=options.all)
    return 0 if found.first is None else 1


def bench(options: Namespace) -> int:
    against = options.against or "onnxruntime"
    if not (options.against or options.min_lead or importlib.util.find_spec("onnxruntime")):
        note("onnxruntime is not installed, so the model is timed alone")
        against = "none"
    if against == "none" and options.min_lead:
        raise FeedError("--min-lead needs a rival: leave out `--against none`")
    session, dims = _session(options), dict(options.dim)
    first = Namespace(**vars(options) | {"dim": {name: sizes[0] for name, sizes in dims.items()}})
    feeds = _feeds(session, first)
    result = session.bench(
        session.read_feeds(*options.feeds) if dims else feeds,
        None if against == "none" else against,
        dims=dims,
        seed=options.seed,
        seconds=options.seconds,
        **_tolerances(options),
    )
    print_report(result, options)
    failures = result.failures(options.min_lead)
    for failure in failures:
        note(failure)
    return 1 if failures else 0


def _session(options: Namespace, raw: bool = False) -> InferenceSession:
    return InferenceSession(
        options.model,
        engine=options.engine,
        threads=options.threads,
        optimize=not (options.no_optimize or raw),
    )


def _feeds(
    session: InferenceSession, options: Namespace, saved: Mapping[str, Any] = {}
) -> dict[str, Any]:
    given = session.read_feeds(*options.feeds) | dict(saved)
    if options.feeds and not options.random:
        if options.dim:
            raise FeedError("--dim sizes random feeds: leave it out, or add --random")
        return given
    feeds = session.random_feeds(dict(options.dim), options.seed, given=given)
    if made := [f"{name} {brief(spec_of(feeds[name]))}" for name in feeds if name not in given]:
        more = f" and {len(made) - 4} more" if len(made) > 4 else ""
        note(f"random feeds: {', '.join(made[:4])}{more}")
    return feeds


def _is_table(feed: str, session: InferenceSession) -> bool:
    is_for_an_input = any(feed.startswith(f"{name}=") for name in session.raw_graph.inputs)
    return feed == "-" or (feed.lower().endswith(_TABLES) and not is_for_an_input)


def _tolerances(options: Namespace) -> dict[str, Any]:
    return {"rtol": options.rtol, "atol": options.atol, "min_snr": options.min_snr}


def _write_page(options: Namespace) -> None:
    if options.match or options.around:
        raise FeedError(
            "the page has the whole chain and a search box: leave out --match, --around"
        )
    session, title = _session(options, options.raw), Path(options.model).name
    try:
        page = session.to_html(_feeds(session, options), title=title)
    except DataflowError as error:
        if options.feeds or options.dim:
            raise
        note(f"the page has no times, ranges or memory, since random feeds do not run: {error}")
        page = session.to_html(title=title)
    _write(page, options.html, "--html")
    if options.html != "-":
        note(f"wrote {options.html}")
        if options.json:
            print(to_json({"html": options.html}))


def _write(text: str, target: str, option: str) -> None:
    if target == "-":
        print(text)
    elif target.lower().endswith(_WORTH_KEEPING):
        raise FeedError(f"{option} would write over {target!r}: put it after the feeds")
    else:
        Path(target).write_text(text + "\n", "utf-8")


def _save(values: dict[str, Any], path: Path) -> None:
    save_values(values, path)
    note(f"saved {count_of(len(values), 'value')} to {path}")
