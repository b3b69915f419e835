"""What a session's debugging methods call. It is loaded when one of them is first used."""

from dataflow.debug.bench.bench import Agreement, Case, as_pool, bench, size_combinations
from dataflow.debug.bench.rivals import as_contestant, choose_rival
from dataflow.debug.compare.compare import compare_with_runtime
from dataflow.debug.compare.differences import Tolerance
from dataflow.debug.compare.two_models import compare_by_name, values_of, values_of_session
from dataflow.debug.explain.explain import explain
from dataflow.debug.feeds.random_feeds import choose_sizes, random_feeds
from dataflow.debug.feeds.value_files import FeedReader
from dataflow.debug.fetching import fetch
from dataflow.debug.page.page import page_of, summaries_of
from dataflow.debug.profile.profile import profile
from dataflow.debug.scopes import Scopes
from dataflow.debug.show.chain import Chain
from dataflow.debug.trace.trace import trace
from dataflow.debug.watching import Watcher, causes_of_replanning, first_stage_for
from dataflow.execution.simplifier import make_executor

__all__ = [
    "Agreement",
    "Case",
    "Chain",
    "FeedReader",
    "Scopes",
    "Tolerance",
    "Watcher",
    "as_contestant",
    "as_pool",
    "bench",
    "causes_of_replanning",
    "choose_rival",
    "choose_sizes",
    "compare_by_name",
    "compare_with_runtime",
    "explain",
    "fetch",
    "first_stage_for",
    "make_executor",
    "page_of",
    "profile",
    "random_feeds",
    "size_combinations",
    "summaries_of",
    "trace",
    "values_of",
    "values_of_session",
]
