"""How values enter and leave a stage: where they lie if that can be, and else by a copy."""

from __future__ import annotations

from dataflow.planning.actions import Action, Operation, flatten
from dataflow.planning.control_flow import fills_its_buffer
from dataflow.planning.engine import Engine
from dataflow.planning.inputs import Inputs
from dataflow.planning.own_nodes import Barrier, Transfer
from dataflow.planning.stage import Result, Storage
from nodes.custom import is_custom
from nodes.support.subgraphs import SubgraphNode
from tensor_map.dtypes import STRING
from tensor_map.memory.entries import Buffer, Entry, Home
from tensor_map.sizes.specs import TensorSpec

#: From this many bytes on, binding a NumPy step anew on each run costs less than a copy.
LARGE = 1 << 19


class Boundary:
    """Gives each input and result an external buffer, whose index is its slot.

    Growing results aside, it is used once all the other actions are there.
    """

    def __init__(self, engine: Engine, inputs: Inputs, actions: list[Action]) -> None:
        self.engine = engine
        self.actions = actions
        self.results: list[Result] = []
        self.added_bytes = 0  # to what the slots hold
        self._inputs = inputs
        self._users: dict[Buffer | None, list[Action]] = {}
        self._noted = 0  # how many of the actions are in `_users`

    def add_result(self, slot: int, name: str, entry: Entry, is_kept: bool, is_last: bool) -> None:
        """One that `is_kept` is the caller's to keep and change. No stage follows the last."""
        is_own = not self._inputs.holds(entry) and self._is_whole(entry, is_last)
        if not is_own or not self._may_share(entry):
            source, entry = entry, entry.like()
            detaches = is_kept and not self._is_new(source)
            self.actions.append(self._transfer(name, source, entry, detaches))
        _make_external(entry, slot)
        is_object = is_kept or is_last or entry.dtype == STRING
        nbytes = entry.tensor.nbytes if entry.is_tensor else 0
        self.results.append(Result(entry, Storage.OBJECT if is_object else Storage.BYTES, nbytes))
        self.added_bytes += nbytes

    def add_growing_result(self, slot: int, entry: Entry, added_bytes: int) -> None:
        _make_external(entry, slot)
        self.results.append(Result(entry, Storage.GROWING, entry.tensor.nbytes))
        self.added_bytes += added_bytes

    def connect_inputs(self) -> None:
        """Call it last: a result may be a copy of an input."""
        transfers = []
        for slot, (name, entry) in self._inputs.loaded.items():
            external = entry
            if not self._may_share(entry):
                external = entry.like()
                transfers.append(self._transfer(name, external, entry, detaches=False))
            _make_external(external, slot)
        self.actions[:0] = transfers

    def _users_of(self, entry: Entry) -> list[Action]:
        for action in flatten(self.actions[self._noted :]):
            for used in action.entries if isinstance(action, Operation) else [action.condition]:
                self._users.setdefault(used.buffer, []).append(action)
        self._noted = len(self.actions)
        return self._users.get(entry.buffer, [])

    def _is_whole(self, entry: Entry, is_last: bool) -> bool:
        """A list or dict that a later stage reads goes through Python, which tells its kind."""
        if entry.is_tensor:
            return fills_its_buffer(entry)
        return is_last and entry.home is Home.OBJECTS and self._is_new(entry)

    def _may_share(self, entry: Entry) -> bool:
        """Whether all that use its buffer can do with another array on each run."""
        if not self.engine.settings.reuse_memory:
            return False
        bound = [action for action in self._users_of(entry) if not self._takes_addresses(action)]
        if not all(map(_can_be_bound_anew, bound)):
            return False
        return not bound or (isinstance(entry.spec, TensorSpec) and entry.spec.nbytes >= LARGE)

    def _takes_addresses(self, action: Action) -> bool:
        if isinstance(action, Operation):
            return action.is_native or isinstance(action.node, Barrier | Transfer)
        return self.engine.is_native

    def _is_new(self, entry: Entry) -> bool:
        """Whether a kernel made it: those make new objects, and keep none of them."""
        users = self._users_of(entry)
        return not self._inputs.holds(entry) and len(users) == 1 and users[0].is_native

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
