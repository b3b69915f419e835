"""Runs a command, and turns its errors into a line of text and an exit code."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Sequence

from dataflow.cli.arguments import make_parser
from dataflow.cli.streams import note
from tensor_map.errors import DataflowError

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports these signals


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    options = make_parser().parse_options(sys.argv[1:] if arguments is None else arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
            status: int = options.command(options) or 0
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return _PIPE_CLOSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except (DataflowError, MemoryError) as error:
        note(str(error) or "out of memory")
    except OSError as error:
        note(f"{error.filename!r}: {error.strerror}" if error.filename else str(error))
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        note(f"internal error: {type(error).__name__}: {error}")
        note("please report it, with the traceback that `python -X dev -m dataflow` prints")
    return 1
