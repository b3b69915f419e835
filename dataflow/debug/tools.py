"""What a session's debugging methods call. It is loaded when one of them is first used."""

from dataflow.debug.compare.compare import compare
from dataflow.debug.feeds.random_feeds import choose_sizes, random_feeds
from dataflow.debug.feeds.value_files import FeedReader
from dataflow.debug.profile.profile import profile
from dataflow.debug.show.chain import Chain
from dataflow.debug.trace.trace import trace
from dataflow.debug.watching import Watcher, causes_of_replanning, first_stage_for

__all__ = [
    "Chain",
    "FeedReader",
    "Watcher",
    "causes_of_replanning",
    "choose_sizes",
    "compare",
    "first_stage_for",
    "profile",
    "random_feeds",
    "trace",
]
