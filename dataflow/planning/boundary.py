"""How values enter and leave a stage: where they lie if that can be, and else by a copy."""

from __future__ import annotations

from collections.abc import Mapping

from dataflow.planning.actions import Action, Operation, flatten
from dataflow.planning.control_flow import fills_its_buffer
from dataflow.planning.engine import Engine
from dataflow.planning.own_nodes import Transfer
from nodes.custom import is_custom
from nodes.support.subgraphs import SubgraphNode
from tensor_map.entries import Buffer, Entry, Home
from tensor_map.specs import TensorSpec

#: From this many bytes on, binding a NumPy step anew on each run costs less than a copy.
LARGE = 1 << 19


class Boundary:
    """Gives each input and result an external buffer. The inputs have the first slots."""

    def __init__(self, engine: Engine, inputs: Mapping[str, Entry], actions: list[Action]) -> None:
        self.engine = engine
        self.actions = actions
        self.results: list[Entry] = []
        self._inputs = inputs
        self._input_buffers = {entry.buffer for entry in inputs.values()}
        self._users: dict[Buffer | None, list[Action]] = {}
        for action in flatten(actions):
            self._note(action)

    def add_result(self, name: str, entry: Entry, detaches: bool) -> int:
        """Returns its slot. With `detaches`, a list or dict is copied for the caller to keep."""
        slot, buffer = len(self._inputs) + len(self.results), entry.buffer
        is_own = buffer not in self._input_buffers and fills_its_buffer(entry)
        if not is_own or not self._may_share(entry):
            source, entry = entry, entry.like()
            transfer = self._transfer(name, source, entry, detaches and not self._is_new(source))
            self.actions.append(transfer)
            self._note(transfer)
        _make_external(entry, slot)
        self.results.append(entry)
        return slot

    def connect_inputs(self) -> list[Entry]:
        """The inputs as external entries. Call it last: a result may be a copy of an input."""
        connected, transfers = [], []
        for slot, (name, entry) in enumerate(self._inputs.items()):
            external = entry
            if entry.home in (None, Home.SIZES):  # the plan has its elements already
                external = entry.like()
            elif not self._may_share(entry):
                external = entry.like()
                transfers.append(self._transfer(name, external, entry, detaches=False))
            _make_external(external, slot)
            connected.append(external)
        self.actions[:0] = transfers
        return connected

    def _note(self, action: Action) -> None:
        entries = action.entries if isinstance(action, Operation) else [action.condition]
        for entry in entries:
            self._users.setdefault(entry.buffer, []).append(action)

    def _may_share(self, entry: Entry) -> bool:
        """Whether all that use its buffer can do with another array on each run."""
        users = self._users.get(entry.buffer, [])
        if not self.engine.settings.reuse_memory or (users and not entry.is_tensor):
            return False
        bound = [action for action in users if not self._takes_addresses(action)]
        if not all(map(_can_be_bound_anew, bound)):
            return False
        return not bound or (isinstance(entry.spec, TensorSpec) and entry.spec.nbytes >= LARGE)

    def _takes_addresses(self, action: Action) -> bool:
        return action.is_native if isinstance(action, Operation) else self.engine.is_native

    def _is_new(self, entry: Entry) -> bool:
        """Whether a kernel made it: those make new objects, and keep none of them."""
        users = self._users.get(entry.buffer, [])
        return entry.buffer not in self._input_buffers and len(users) == 1 and users[0].is_native

    def _transfer(self, name: str, source: Entry, target: Entry, detaches: bool) -> Operation:
        operation = Operation(Transfer(name, detaches), [source], [target])
        self.engine.lower(operation)
        return operation


def _make_external(entry: Entry, slot: int) -> None:
    assert entry.buffer is not None
    entry.buffer.home, entry.buffer.index = Home.EXTERNAL, slot


def _can_be_bound_anew(action: Action) -> bool:
    """A random node's step has state, and a user's node is promised arrays that stay the same."""
    node = action.node
    if not isinstance(action, Operation) or is_custom(type(node)):
        return False
    return node.deterministic or isinstance(node, SubgraphNode)
