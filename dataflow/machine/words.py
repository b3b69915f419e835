"""The position of each word in a table, a slot and a workspace's state."""

from __future__ import annotations

import enum

MOST_AXES = 64  # NumPy's limit


class Header(enum.IntEnum):
    """The start of a table. Its calls follow, and then its sections."""

    # Where each section starts. It ends where the next one does.
    INPUTS = 0
    INSTRUCTIONS = enum.auto()  # an opcode and three registers each
    RESULTS = enum.auto()
    USES = enum.auto()  # (position, slot, offset): table[position] = the slot's address + offset
    MOVES = enum.auto()  # (from slot, to slot)
    RELEASES = enum.auto()
    OUTPUTS = enum.auto()
    PATCHES = enum.auto()  # (position, register, base): table[position] = register + table[base]
    CONSTANTS = enum.auto()  # the registers below 0
    REGISTERS = enum.auto()

    FOLLOWING = enum.auto()  # the number of the next place; -1 for none
    HAS_STEPS = enum.auto()  # whether it calls Python
    # The registers that say what the stage needs.
    ARENA_BYTES = enum.auto()
    OBJECT_COUNT = enum.auto()
    EXTERNAL_BYTES = enum.auto()

    # The rest are zero until a workspace has the table. These four are bases for patches.
    ZERO = enum.auto()
    SELF = enum.auto()
    ARENA = enum.auto()
    OBJECTS = enum.auto()
    NEXT = enum.auto()  # the next table to try at its place
    STEPS = enum.auto()  # a list of Python callables
    VERDICT = enum.auto()  # on the sizes that are in its registers
    PATCHED_FOR = enum.auto()  # a generation of the memory; zero if the sizes are newer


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


class InputWord(enum.IntEnum):
    """What a table asks of a slot."""

    SLOT = 0
    KIND = enum.auto()
    RANK = enum.auto()
    SHAPE = enum.auto()  # the first of the registers that the shape is loaded into
    COUNT = enum.auto()  # how many elements are loaded too
    ELEMENTS = enum.auto()  # the first of their registers
    ITEM_BYTES = enum.auto()


class ResultWord(enum.IntEnum):
    """What a table puts in a slot. Its shape follows."""

    SLOT = 0
    MAKING = enum.auto()
    KIND = enum.auto()
    DTYPE = enum.auto()
    BYTES = enum.auto()
    RANK = enum.auto()


class Making(enum.IntEnum):
    BYTES = 0
    ARRAY = 1
    GROWING = 2
    CELL = 3  # for a list or dict: the slot's address is that of its object


class Slot(enum.IntEnum):
    """One value of a run. Its shape follows. The frame has an object for it too, or a null."""

    ADDRESS = 0
    KIND = enum.auto()
    BYTES = enum.auto()  # that count against the limit; all that there is room for at the address
    OWNER = enum.auto()
    RANK = enum.auto()


SLOT_WORDS = len(Slot) + MOST_AXES


class Owner(enum.IntEnum):
    """What keeps a slot's elements."""

    VALUE = 0  # its object, which is the value; an empty slot has none
    SLOT = 1  # nothing else: they go back to the allocator when the slot is emptied
    BLOCK = 2  # its object, which took them over so that Python could look at them


class FeedWord(enum.IntEnum):
    """What the model declares of an input."""

    NAME = 0
    KIND = enum.auto()  # zero where only Python can check a feed
    DTYPE = enum.auto()
    IS_TEXT = enum.auto()
    RANK = enum.auto()  # negative for any
    SHAPE = enum.auto()  # the address of its sizes, each negative for any
    CONVERTERS = enum.auto()  # the address of pairs (kernel, the type that it takes), then a zero


class State(enum.IntEnum):
    """A workspace, as native code sees it. The workspace keeps the objects alive."""

    THREAD = 0  # what giving up the GIL returned; zero while it is held
    WORK = enum.auto()  # since the GIL was last taken
    WORK_TO_CLOCK = enum.auto()  # how much more before the clock is read
    DEADLINE = enum.auto()  # for the next question whether to stop; zero before the first reading
    ALERTS = enum.auto()  # the address of the process's word
    LAST_ALERT = enum.auto()
    IS_BUSY = enum.auto()  # of a bound step

    WORKSPACE = enum.auto()
    REQUESTS = enum.auto()  # a tuple with the name of its method for each `Request`
    SUBJECT = enum.auto()  # of a request: a place, a slot, a position in the table, or bytes
    TABLE = enum.auto()  # the one that is running

    PLACES = enum.auto()  # the address of each place's first table
    SLOTS = enum.auto()
    SLOT_OBJECTS = enum.auto()
    SLOT_COUNT = enum.auto()
    FEEDS = enum.auto()
    FEED_COUNT = enum.auto()

    GENERATION = enum.auto()  # it changes when the arena or the objects move
    ARENA = enum.auto()
    ARENA_BYTES = enum.auto()
    OBJECTS = enum.auto()
    OBJECT_COUNT = enum.auto()
    HELD = enum.auto()  # the bytes of all slots
    ROOM = enum.auto()  # for those and the arena

    DEMAND = enum.auto()  # the most bytes that a stage of this run has needed
    HIGHEST_DEMAND = enum.auto()  # since memory was last given back
    SMALL_RUNS = enum.auto()  # in a row
    KEEPS_MEMORY = enum.auto()
    RUNS_BESIDE_IDLE = enum.auto()  # in a row, while another workspace had no caller

    ALLOCATE = enum.auto()
    FREE = enum.auto()
    ARRAY_TYPE = enum.auto()
    NEW_ARRAY = enum.auto()  # NumPy's PyArray_NewFromDescr


class Request(enum.IntEnum):
    """What native code asks of its workspace. Each calls the method of that name, in lower case."""

    FIND_STAGE = 0
    MAKE_ROOM = enum.auto()
    BIND_STEPS = enum.auto()
    DESCRIBE_SLOT = enum.auto()
    CHECK_FOR_STOP = enum.auto()
    GIVE_MEMORY_BACK = enum.auto()
    # These raise.
    EXPLAIN_FAILURE = enum.auto()
    REFUSE_MEMORY = enum.auto()
    REFUSE_OVERLAP = enum.auto()
    REFUSE_ARGUMENTS = enum.auto()
