"""A progress bar for calls that turn out to be long."""

from __future__ import annotations

import time
from typing import Any

from dataflow.pretrained.files import import_extra
from tensor_map.process.plain_thread import sheltered

_QUIET_SECONDS = 2  # before it appears


class ProgressBar:
    """Nothing is made until it is to appear, so a call for one query pays nothing for it."""

    def __init__(self, total: int, is_wanted: bool) -> None:
        self._total, self._done = total, 0
        self._is_wanted = is_wanted
        self._began = time.monotonic()
        self._bar: Any = None

    def advance(self, texts: int) -> None:
        self._done += texts
        if self._bar is not None:
            self._bar.update(texts)
        elif self._is_wanted and time.monotonic() - self._began >= _QUIET_SECONDS:
            make_bar = sheltered(import_extra("tqdm.auto").tqdm)
            self._bar = make_bar(total=self._total, initial=self._done, unit="text")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
