"""Small changes to a good model or its feeds, such as graph surgery and bad disks make."""

from contextlib import suppress

import numpy as np
from onnx import AttributeProto, ModelProto, TensorProto, defs, helper, numpy_helper

from nodes.registry import find
from nodes.support.signature import signature_of

INTEGERS = (0, 1, -1, 2, -2, 3, 4, 7, 64, -100, 1000, 2**31 - 1, 2**31, 2**40, 2**63 - 1, -(2**63))
FLOATS = (0.0, -1.0, 0.5, 2.0, 1e-30, 1e30, -1e30, np.nan, np.inf, -np.inf)
DTYPES = (np.float32, np.float64, np.float16, np.int64, np.int32, np.uint8, np.int8, bool)
_ATTRIBUTE_CODES = {
    bool: AttributeProto.INT,
    int: AttributeProto.INT,
    float: AttributeProto.FLOAT,
    tuple[int, ...]: AttributeProto.INTS,
}


def mutated(random, data, feeds):
    """The bytes of a changed model, and feeds for it."""
    proto, feeds = ModelProto.FromString(data), dict(feeds)
    if random.random() < 0.15:
        return _changed_bytes(random, bytearray(data)), feeds
    for _ in range(random.choice((1, 1, 1, 2, 3))):
        candidates = list(graphs(proto.graph))
        for _ in range(10):  # until a kind of change finds something to change
            # Protobuf refuses to copy a name that is not UTF-8, and the corpus has such names.
            with suppress(UnicodeDecodeError):
                if random.choice(_KINDS)(random, proto, random.choice(candidates), feeds):
                    break
    return proto.SerializeToString(), feeds


def graphs(graph):
    yield graph
    for attribute in (one for node in graph.node for one in node.attribute):
        if attribute.type == AttributeProto.GRAPH:
            yield from graphs(attribute.g)


def _changed_bytes(random, data):
    for _ in range(random.choice((1, 1, 2, 5))):
        at = random.randrange(len(data))
        flipped, other = data[at] ^ 1 << random.randrange(8), random.randrange(256)
        data[at : at + 1] = random.choice([[flipped]] * 6 + [[other]] * 4 + [[], [other, data[at]]])
    return bytes(data)


def _changed_list(random, items, options):
    items = list(items) or [random.choice(options)]
    at = random.randrange(len(items))
    nudged = [items[at] + random.choice((-1, 1))] if items[at] in range(-999, 999) else []
    items[at : at + 1] = random.choice(
        [[random.choice(options)], [random.choice(items)], nudged, nudged, [], [items[at]] * 2]
    )
    return items if random.random() < 0.95 else []


def _changed_array(random, array):
    array, kind = np.array(array), random.randrange(6)
    if kind < 3 and array.size and array.dtype.kind in "iuf":
        value = np.array(random.choice(FLOATS if array.dtype.kind == "f" else INTEGERS))
        with np.errstate(all="ignore"):
            array.flat[random.randrange(array.size)] = value.astype(array.dtype)
        return array
    if kind == 3 and array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            return array.astype(random.choice(DTYPES))
    shape = [max(size, 0) for size in _changed_list(random, array.shape, (0, 1, 2, 3, 17))]
    filler = array if array.size else np.full(1, "" if array.dtype == object else 0, array.dtype)
    extent = np.prod([size or 1 for size in shape], dtype=float)  # NumPy limits it if empty too
    is_possible = extent < (1e15 if 0 in shape else 1e6)
    return np.resize(filler, shape) if is_possible else array


def _change_tensor(random, tensor):
    if tensor.data_location == TensorProto.EXTERNAL or random.random() < 0.05:
        tensor.dims[:] = _changed_list(random, tensor.dims, INTEGERS)
        return
    try:
        array = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError):  # an earlier change broke it
        return
    tensor.CopyFrom(numpy_helper.from_array(_changed_array(random, array), tensor.name))


def attribute(random, proto, graph, feeds):
    candidates = [one for node in graph.node for one in node.attribute]
    if not candidates:
        return False
    one = random.choice(candidates)
    if one.type == AttributeProto.TENSOR:
        _change_tensor(random, one.t)
    elif one.type == AttributeProto.INTS:
        one.ints[:] = _changed_list(random, one.ints, INTEGERS)
    elif one.type == AttributeProto.FLOATS:
        one.floats[:] = _changed_list(random, one.floats, FLOATS)
    elif one.type == AttributeProto.STRINGS:
        one.strings[:] = _changed_list(random, one.strings, (b"", b"\xff", b"(", b"a b"))
    elif one.type == AttributeProto.STRING:
        one.s = bytes(
            _changed_list(random, one.s.replace(b"\0", b"").replace(b"\xff", b""), b"a.,")
        )
    else:
        one.i, one.f = random.choice(INTEGERS), random.choice(FLOATS)
    return True


def attribute_list(random, proto, graph, feeds):
    """Drop an attribute, or add one that the operator may have."""
    for node in random.sample(list(graph.node), min(len(graph.node), 1)):
        if node.attribute and random.random() < 0.4:
            del node.attribute[random.randrange(len(node.attribute))]
            return True
        declared = _attribute_types(node)
        absent = sorted(declared.keys() - {one.name for one in node.attribute})
        for name in random.sample(absent, min(len(absent), 1)):
            numbers = random.choices(INTEGERS[:7] * 3 + INTEGERS, k=random.randint(1, 4))
            fields = {"i": numbers[0], "f": random.choice(FLOATS), "ints": numbers}
            node.attribute.add(name=name, type=declared[name], **fields)
            return True
    return False


def _attribute_types(node):
    """From the operator's schema, or else from the numbers and lists that its class declares."""
    if defs.has(node.op_type, node.domain):
        declared = defs.get_schema(node.op_type, node.domain).attributes
        return {name: int(one.type) for name, one in declared.items()}
    node_class = find(node.domain, node.op_type, 1)
    annotations = signature_of(node_class).attributes if node_class else {}
    return {
        name: code
        for name, annotation in annotations.items()
        for kind, code in _ATTRIBUTE_CODES.items()
        if annotation in (kind, kind | None)
    }


def constant(random, proto, graph, feeds):
    if graph.initializer:
        _change_tensor(random, random.choice(graph.initializer))
    return bool(graph.initializer)


def feed(random, proto, graph, feeds):
    """A changed feed, which the model then declares so that it reaches the nodes."""
    candidates = [one for one in proto.graph.input if isinstance(feeds.get(one.name), np.ndarray)]
    for one in random.sample(candidates, min(len(candidates), 1)):
        array = feeds[one.name] = _changed_array(random, feeds[one.name])
        shape = random.choice([array.shape, [None] * array.ndim, None])
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        one.type.CopyFrom(helper.make_tensor_type_proto(code, shape))
    return bool(candidates)


def constant_as_feed(random, proto, graph, feeds):
    """Sizes and indices that were known at load then arrive at run time."""
    tensors = [one for one in proto.graph.initializer if not one.data_location]
    for tensor in random.sample(tensors, min(len(tensors), 1)):
        try:
            array = _changed_array(random, numpy_helper.to_array(tensor))
        except (ValueError, TypeError, KeyError):
            return False
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        proto.graph.input.append(helper.make_tensor_value_info(tensor.name, code, array.shape))
        feeds[tensor.name] = array
        proto.graph.initializer.remove(tensor)
    return bool(tensors)


def wiring(random, proto, graph, feeds):
    names = ["", *(one.name for one in (*graph.input, *graph.initializer))]
    for node in random.sample(list(graph.node), min(len(graph.node), 1)):
        names += [name for other in graph.node for name in other.output]
        if random.random() < 0.8:
            node.input[:] = _changed_list(random, node.input, names)
        else:
            node.output[:] = _changed_list(random, node.output, ("", "spare"))
    return bool(graph.node)


def interface(random, proto, graph, feeds):
    declared = random.choice([graph.input, graph.output])
    if declared and random.random() < 0.5:
        del declared[random.randrange(len(declared))]
    else:
        graph.output.add(name=random.choice(["", *(n for one in graph.node for n in one.output)]))
    return True


def opset(random, proto, graph, feeds):
    for one in proto.opset_import:
        one.version = random.randint(1, 5 if one.domain else defs.onnx_opset_version())
    return True


_KINDS = (*[attribute, constant, feed] * 3, *[attribute_list, constant_as_feed, wiring] * 2)
_KINDS += (interface, opset)
