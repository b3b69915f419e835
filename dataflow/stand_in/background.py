"""The threads that `run_async` runs on."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from dataflow.settings import usable_cores


def submit(run: Callable[[], list[Any]], callback: Callable[..., object], user_data: Any) -> None:
    """Ends in `callback(results, user_data, error)`, where `error` is empty or a message."""

    def run_and_report() -> None:
        try:
            results, message = run(), ""
        except Exception as error:
            results, message = [], str(error) or type(error).__name__
        try:
            callback(results, user_data, message)
        except Exception:  # no caller is left to raise it to
            logging.getLogger("dataflow").exception("the callback of run_async failed")

    _threads(os.getpid()).submit(run_and_report)


@functools.cache
def _threads(process: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's."""
    return ThreadPoolExecutor(max(usable_cores(), 2), "dataflow")
