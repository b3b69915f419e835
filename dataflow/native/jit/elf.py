"""Loads an x86-64 ELF object file without LLVM, whose import takes longer than a small job does.

Kernels are compiled to run at any address, so their only relocation is a whole 64-bit address.
"""

from __future__ import annotations

import ctypes
import mmap
import struct
from collections.abc import Callable
from typing import NamedTuple

from tensor_map.memory.pages import c_library
from tensor_map.sizes.dimensions import round_up

_X86_64_OBJECT = struct.pack("<4sBB10xHH", b"\x7fELF", 2, 1, 1, 62)
_SECTION, _SYMBOL, _RELOCATION = map(struct.Struct, ("<IIQQQQIIQQ", "<IBBHQQ", "<QIIq"))
_CONTENTS, _SYMBOLS, _RELOCATIONS = 1, 2, 4  # kinds of section
_WRITTEN, _LOADED = 1, 2  # their flags
_WHOLE_ADDRESS = 1  # R_X86_64_64


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    start: int
    size: int
    link: int  # of symbols, the section with their names
    target: int  # of relocations, the section that they change
    alignment: int
    record_size: int


def load(object_file: bytes, symbol: str, address_of: Callable[[str], int]) -> int | None:
    """The symbol's address, in memory that is never freed. None if this takes a real linker."""
    header = object_file[:6] + bytes(10) + object_file[16:20]
    if header != _X86_64_OBJECT:
        return None
    sections = _sections_of(object_file)
    image, places = bytearray(), {}
    for number, section in enumerate(sections):
        if section.flags & _LOADED and section.size:
            if section.kind != _CONTENTS or section.flags & _WRITTEN:
                return None
            places[number] = round_up(len(image), section.alignment or 1)
            image += bytes(places[number] - len(image)) + _contents(object_file, section)
    relocations = [
        (places[section.target] + offset, kind, which, addend)
        for section in sections
        if section.kind == _RELOCATIONS and section.target in places
        for offset, kind, which, addend in _RELOCATION.iter_unpack(_contents(object_file, section))
    ]
    if any(kind != _WHOLE_ADDRESS for _, kind, _, _ in relocations):
        return None
    symbols = _symbols_of(object_file, sections)
    outside = {name: address_of(name) for name, section, _ in symbols if name and not section}
    base = _new_pages(len(image))

    def address(name: str, section: int, offset: int) -> int:
        return base + places[section] + offset if section else outside[name]

    for position, _, which, addend in relocations:
        struct.pack_into("<Q", image, position, address(*symbols[which]) + addend)
    ctypes.memmove(base, bytes(image), len(image))
    if c_library().mprotect(base, len(image), mmap.PROT_READ | mmap.PROT_EXEC):
        raise LookupError("the system forbids executable memory")
    return next(address(*one) for one in symbols if one[0] == symbol)


def _sections_of(object_file: bytes) -> list[_Section]:
    start, count = struct.unpack_from("<40xQ12xH", object_file)
    headers = object_file[start : start + count * _SECTION.size]
    return list(map(_Section._make, _SECTION.iter_unpack(headers)))


def _contents(object_file: bytes, section: _Section) -> bytes:
    return object_file[section.start : section.start + section.size]


def _symbols_of(object_file: bytes, sections: list[_Section]) -> list[tuple[str, int, int]]:
    """Each one's name, its section (0 if it is imported), and its offset there."""
    table = next(section for section in sections if section.kind == _SYMBOLS)
    names = _contents(object_file, sections[table.link])
    return [
        (names[name : names.index(0, name)].decode(), section, offset)
        for name, _, _, section, offset, _ in _SYMBOL.iter_unpack(_contents(object_file, table))
    ]


def _new_pages(nbytes: int) -> int:
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    address: int = c_library().mmap(None, nbytes, access, flags, -1, 0)
    if address == ctypes.c_void_p(-1).value:
        raise LookupError("the system has no memory for code")
    return address
