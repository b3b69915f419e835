"""Which inputs a node's calls may write its first output over, from what their kernels say."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dataflow.native.jit.calls import Argument, Call, Inside
from tensor_map.memory.entries import Buffer, Entry
from tensor_map.sizes.recording import allows_shortcut


def overwritable_inputs(
    calls: Sequence[Call], inputs: Sequence[Entry | None], outputs: Sequence[Entry | None]
) -> tuple[int, ...]:
    """Those that the first call to meet the output may write over, and that no later one reads."""
    if not any(call.overwritable for call in calls):
        return ()
    made = _buffers_of(outputs[:1])
    for position, call in enumerate(calls):
        if not made & _buffers_of(call.arguments):
            continue
        if made & _buffers_of(one for one in call.arguments if not _is_whole(one)):
            break
        free = [at for at in call.overwritable if _is_whole(call.arguments[at])]
        needed = [one for at, one in enumerate(call.arguments) if at not in free]
        needed += [one for later in calls[position + 1 :] for one in later.arguments]
        spent = _buffers_of(call.arguments[at] for at in free) - _buffers_of(needed)
        return tuple(at for at, entry in enumerate(inputs) if entry and entry.buffer in spent)
    return ()


def overwriting(call: Call, entries: Sequence[Entry]) -> Call:
    """For a kernel whose parameters cannot say it: these entries are `Overwritable`."""
    buffers = _buffers_of(entries)
    words = [at for at, one in enumerate(call.arguments) if buffers & _buffers_of([one])]
    return call._replace(overwritable=[*call.overwritable, *words])


def _is_whole(argument: Argument) -> bool:
    """Only two whole buffers lie exactly on each other."""
    if isinstance(argument, Inside):
        return allows_shortcut(argument.element, 0) and _is_whole(argument.entry)
    if not isinstance(argument, Entry) or argument.buffer is None:
        return False
    return allows_shortcut(argument.size, argument.buffer.count)


def _buffers_of(arguments: Iterable[Argument]) -> set[Buffer]:
    entries = [one.entry if isinstance(one, Inside) else one for one in arguments]
    return {buffer for one in entries if isinstance(one, Entry) and (buffer := one.buffer)}
