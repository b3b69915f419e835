"""The position of each word in a table, a slot and a workspace's state."""

from __future__ import annotations

import enum

MOST_AXES = 64  # NumPy's limit
CHECKSUM_BLOCK, CHECKSUM_KEYS = 4096, 2  # the bytes that it sums at a time, and under how many keys


class Positions:
    """Numbers the names that a subclass declares, from 0. Enums this long would slow each start."""

    LENGTH: int

    def __init_subclass__(cls) -> None:
        for position, name in enumerate(cls.__annotations__):
            setattr(cls, name, position)
        cls.LENGTH = len(cls.__annotations__)


class Header(Positions):
    """The start of a table. Its calls follow, and then its sections."""

    # Where each section starts. It ends where the next one does.
    INPUTS: int
    INSTRUCTIONS: int  # an opcode and three registers each
    RESULTS: int
    USES: int  # (position, slot, offset): table[position] = the slot's address + offset
    MOVES: int  # (from slot, to slot)
    RELEASES: int
    OUTPUTS: int
    PATCHES: int  # (position, register, base): table[position] = register + table[base]
    CONSTANTS: int  # the registers below 0
    REGISTERS: int

    FOLLOWING: int  # the number of the next place; -1 for none
    HAS_STEPS: int  # whether it calls Python
    # The registers that say what the stage needs.
    ARENA_BYTES: int
    OBJECT_COUNT: int
    EXTERNAL_BYTES: int

    # The rest are zero until a workspace has the table. These four are bases for patches.
    ZERO: int
    SELF: int
    ARENA: int
    OBJECTS: int
    NEXT: int  # the next table to try at its place
    STEPS: int  # a list of Python callables
    VERDICT: int  # on the sizes that are in its registers
    PATCHED_FOR: int  # a generation of the memory; zero if the sizes are newer


class Verdict(enum.IntEnum):
    UNTRIED = 0
    FITS = 1
    REFUSED = 2


class Control(enum.IntEnum):
    """What a call may have in place of a kernel. A call is (kernel, length, arguments...).

    `length` is how far to go on, and may be negative.
    """

    END = 0
    JUMP = 1
    JUMP_UNLESS = 2  # (the address of a bool): if that is true, goes to the next call instead
    WORK = 3  # (about how much follows, which needs no GIL)
    TAKE_LOCK = 4
    PYTHON = 5  # (index): calls one of the Python steps


CALL_HEADER = 2  # words before a call's arguments


class InputWord(Positions):
    """What a table asks of a slot."""

    SLOT: int
    KIND: int
    RANK: int
    SHAPE: int  # the first of the registers that the shape is loaded into
    COUNT: int  # how many elements are loaded too
    ELEMENTS: int  # the first of their registers
    ITEM_BYTES: int


class ResultWord(Positions):
    """What a table puts in a slot. Its shape follows."""

    SLOT: int
    MAKING: int
    KIND: int
    DTYPE: int
    BYTES: int
    RANK: int


class Making(enum.IntEnum):
    BYTES = 0
    ARRAY = 1
    GROWING = 2
    CELL = 3  # for a list or dict: the slot's address is that of its object


class Slot(Positions):
    """One value of a run. Its shape follows. The frame has an object for it too, or a null."""

    ADDRESS: int
    KIND: int
    BYTES: int  # that count against the limit; all that there is room for at the address
    OWNER: int
    RANK: int


SLOT_WORDS = Slot.LENGTH + MOST_AXES


class Owner:
    """What keeps a slot's elements. NumPy would drop a time-out while it examines an enum."""

    VALUE = 0  # its object, which is the value; an empty slot has none
    SLOT = 1  # nothing else: they go back to the allocator when the slot is emptied
    BLOCK = 2  # its object, which took them over so that Python could look at them


class FeedWord(Positions):
    """What the model declares of an input."""

    NAME: int
    KIND: int  # zero where only Python can check a feed
    DTYPE: int
    IS_TEXT: int
    RANK: int  # negative for any
    SHAPE: int  # the address of its sizes, each negative for any
    CONVERTERS: int  # the address of pairs (kernel, the type that it takes), then a zero


class State(Positions):
    """A workspace, as native code sees it. The workspace keeps the objects alive."""

    THREAD: int  # what giving up the GIL returned; zero while it is held
    WORK: int  # since the GIL was last taken
    WORK_TO_CLOCK: int  # how much more before the clock is read
    DEADLINE: int  # for the next question whether to stop; zero before the first reading
    ALERTS: int  # the address of the process's word
    LAST_ALERT: int
    IS_BUSY: int  # of a bound step

    WORKSPACE: int
    REQUESTS: int  # a tuple with the name of its method for each `WorkspaceRequest`
    SUBJECT: int  # of a request: a place, a slot, a position in the table, or bytes
    TABLE: int  # the one that is running

    PLACES: int  # the address of each place's first table
    SLOTS: int
    SLOT_OBJECTS: int
    SLOT_COUNT: int
    FEEDS: int
    FEED_COUNT: int

    GENERATION: int  # it changes when the arena or the objects move
    ARENA: int
    ARENA_BYTES: int
    OBJECTS: int
    OBJECT_COUNT: int
    HELD: int  # the bytes of all slots
    ROOM: int  # for those and the arena

    DEMAND: int  # the most bytes that a stage of this run has needed
    HIGHEST_DEMAND: int  # since memory was last given back
    SMALL_RUNS: int  # in a row
    KEEPS_MEMORY: int
    RUNS_BESIDE_IDLE: int  # in a row, while another workspace had no caller

    ALLOCATE: int
    FREE: int
    ARRAY_TYPE: int
    NEW_ARRAY: int  # NumPy's PyArray_NewFromDescr


class WorkspaceRequest(enum.IntEnum):
    """What native code asks of its workspace. Each calls the method of that name, in lower case."""

    FIND_STAGE = 0
    MAKE_ROOM = enum.auto()
    MAKE_LARGE_RESULT = enum.auto()
    BIND_STEPS = enum.auto()
    DESCRIBE_SLOT = enum.auto()
    CHECK_FOR_STOP = enum.auto()
    GIVE_MEMORY_BACK = enum.auto()
    # These raise.
    EXPLAIN_FAILURE = enum.auto()
    REFUSE_MEMORY = enum.auto()
    REFUSE_OVERLAP = enum.auto()
    REFUSE_ARGUMENTS = enum.auto()
