"""How a lowering leaves its node to NumPy. The plan keeps the reason, for `show` and `explain`."""

from __future__ import annotations

from collections.abc import Collection
from typing import NoReturn

from dataflow.planning.actions import Reason
from tensor_map.dtypes import FLOAT32, INT64, DType, dtype_name, is_integer
from tensor_map.memory.entries import Entry

_USUAL_ADVICE = "`dataflow show --node` prints its form; the defaults are likelier to be native."


class Declined(Exception):
    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.cause)
        self.reason = reason


def decline(cause: str, advice: str = _USUAL_ADVICE) -> NoReturn:
    """`cause` goes on from "This step runs on NumPy because". `advice` is a whole sentence."""
    raise Declined(Reason(cause, advice))


def require_dtype(entry: Entry | None, taken: Collection[DType]) -> None:
    """Declines an operand of any other type. One that the model omits passes."""
    if entry is not None and entry.dtype not in taken:
        decline_dtype(entry.dtype, INT64 if is_integer(entry.dtype) and INT64 in taken else FLOAT32)


def decline_dtype(dtype: DType, usual: DType = FLOAT32) -> NoReturn:
    advice = f"Export this part in {usual}, if that holds its values."
    decline(
        f"its kernel does not take {dtype_name(dtype)}", _USUAL_ADVICE if dtype == usual else advice
    )


def require_constant(what: str, *entries: Entry | None) -> None:
    """Declines if any of these operands is computed or fed. One that the model omits passes."""
    if any(entry is not None and entry.value is None for entry in entries):
        decline(f"its kernel needs {what} to be constant", f"Export {what} as a constant.")


def decline_empty() -> NoReturn:
    decline("an input is empty in this call", "Calls with other sizes may be native.")
