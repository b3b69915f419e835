"""Runs the kernels of a target whose instructions this processor lacks.

Each kernel is first compiled for its own target, which shows that it can be. Then its intrinsics
give way to functions that do the same in LLVM's plain operations, and it is compiled for this
processor. So the target's own tiles, widths and choices run, though not its machine code.
"""

import re

import llvmlite.binding as llvm
import pytest
from llvmlite import ir

from dataflow.native.codegen.target import host, processor
from dataflow.native.jit import compiler

_DECLARATION = re.compile(r'^declare (.+?) @"(llvm\.(?:x86|aarch64)\.[^"]+)"\((.*)\).*$', re.M)
_ALSO_IN_AVX2 = re.compile(r"llvm\.x86\.(s?sse\w*|avx2?)\.")
INT32 = ir.IntType(32)


def object_file(text):
    """In place of `compiler.object_file`."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    _compiled(text, host())
    for declaration in list(_DECLARATION.finditer(text)):
        result, name, parameters = declaration.groups()
        if _ALSO_IN_AVX2.match(name) and processor().has("avx2"):
            continue
        text = text.replace(declaration[0], _definition(name, result, parameters))
        text = text.replace(f'@"{name}"', f'@"emulated.{name}"')
    return _compiled(text.replace(host().triple, processor().triple), processor())


def _compiled(text, target):
    maker = llvm.Target.from_triple(target.triple)
    machine = maker.create_target_machine(target.cpu, target.features, opt=2, jit=True)
    return bytes(machine.emit_object(compiler._optimized(text, machine)))


def _definition(name, result, parameters):
    write = next((write for part, write in _MEANINGS.items() if re.search(part, name)), None)
    if write is None:
        pytest.skip(f"{name} compiles, but tests/emulation.py has no meaning for it")
    types = [_type(one) for one in parameters.split(",") if one]
    function = ir.Function(ir.Module(), ir.FunctionType(_type(result), types), name)
    function.linkage = "internal"
    function.attributes.add("nounwind")
    emit = ir.IRBuilder(function.append_basic_block())
    made = write(emit, *function.args)
    if made is None:
        emit.ret_void()
    else:
        emit.ret(made)
    return str(function)


def _type(text):
    count, element = re.match(r"\s*(?:<(\d+) x )?(\w+)", text).groups()
    others = {"void": ir.VoidType(), "float": ir.FloatType()}
    scalar = others[element] if element in others else ir.IntType(int(element[1:]))
    return ir.VectorType(scalar, int(count)) if count else scalar


def _filled(like, number):
    return ir.Constant(like.type, [number] * like.type.count)


def _picked(emit, first, second, lanes):
    lanes = list(lanes)
    return emit.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, len(lanes)), lanes))


def _joined(emit, first, second):
    return _picked(emit, first, second, range(2 * first.type.count))


def _sums_of_products(emit, a, b, terms, a_is_signed=True):
    """Each lane is the int32 sum of so many neighbouring products."""
    wide = ir.VectorType(INT32, a.type.count)
    products = emit.mul((emit.sext if a_is_signed else emit.zext)(a, wide), emit.sext(b, wide))
    total = _picked(emit, products, products, range(0, wide.count, terms))
    for first in range(1, terms):
        total = emit.add(total, _picked(emit, products, products, range(first, wide.count, terms)))
    return total


def _saturated(emit, x, signed=True):
    """In integers of half the width."""
    bits = x.type.element.width // 2
    least = -(2 ** (bits - 1)) if signed else 0
    for comparison, bound in (("<", _filled(x, least)), (">", _filled(x, least + 2**bits - 1))):
        x = emit.select(emit.icmp_signed(comparison, x, bound), bound, x)
    return emit.trunc(x, ir.VectorType(ir.IntType(bits), x.type.count))


def _packed(emit, a, b, signed=True):
    """Each 16 bytes of the result take half of their lanes from `a`, then half from `b`."""
    count, run = a.type.count, 128 // a.type.element.width
    starts = [side + block for block in range(0, count, run) for side in (0, count)]
    lanes = [start + lane for start in starts for lane in range(run)]
    return _saturated(emit, _picked(emit, a, b, lanes), signed)


def _nearest_integers(emit, x, *every_lane_and_usual_rounding):
    """Ties go to even. NaN and what does not fit give the least integer."""
    wide = emit.fpext(x, ir.VectorType(ir.DoubleType(), x.type.count))
    rounder = _filled(wide, 1.5 * 2**52)
    whole = emit.fptosi(
        emit.fsub(emit.fadd(wide, rounder), rounder), ir.VectorType(INT32, x.type.count)
    )
    above = emit.fcmp_ordered(">=", x, _filled(x, -(2.0**31)))
    below = emit.fcmp_ordered("<", x, _filled(x, 2.0**31))
    return emit.select(emit.and_(above, below), whole, _filled(whole, -(2**31)))


def _looked_up(emit, table, indices):
    """Only the low bits of an index count."""
    found = indices = emit.and_(indices, _filled(indices, table.type.count - 1))
    for lane in map(INT32, range(indices.type.count)):
        entry = emit.extract_element(table, emit.extract_element(indices, lane))
        found = emit.insert_element(found, entry, lane)
    return found


def _looked_up_or_kept(emit, kept, a, b, c, d, indices):
    table = _joined(emit, _joined(emit, a, b), _joined(emit, c, d))
    is_inside = emit.icmp_unsigned("<", indices, _filled(indices, table.type.count))
    return emit.select(is_inside, _looked_up(emit, table, indices), kept)


#: By a pattern in the intrinsic's name.
_MEANINGS = {
    r"pmadd\.wd|pmaddw\.d": lambda emit, a, b: _sums_of_products(emit, a, b, 2),
    r"pmadd\.ub\.sw|pmaddubs\.w": lambda emit, a, b: _saturated(
        emit, _sums_of_products(emit, a, b, 2, a_is_signed=False)
    ),
    r"vpdpbusd\.": lambda emit, total, a, b: emit.add(
        total, _sums_of_products(emit, a, b, 4, a_is_signed=False)
    ),
    r"neon\.sdot": lambda emit, total, a, b: emit.add(total, _sums_of_products(emit, a, b, 4)),
    r"packss": _packed,
    r"packus": lambda emit, a, b: _packed(emit, a, b, signed=False),
    r"cvt\.?ps2dq": _nearest_integers,
    r"vpermi2var\.qi": lambda emit, a, indices, b: _looked_up(emit, _joined(emit, a, b), indices),
    r"neon\.tbx4": _looked_up_or_kept,
    r"\.(pause|isb)$": lambda emit, *unused: None,
}
