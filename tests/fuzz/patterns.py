"""What fusions look for, spelled out as exporters do, and at times with one thing changed."""

import math

import numpy as np

from tests.fuzz.drafts import Value, is_small
from tests.fuzz.steps import binary, clip, unary


def usually(d, usual, *others):
    return d.one_of(*others) if d.chance(0.1) else usual


def scalar(d, number):
    return d.constant(usually(d, number, number * 1.25, -number))


def layer_normalization(d):
    x = d.of_rank(2, 3, 4)

    def mean(value, axes):
        shape = [1 if axis - x.rank in axes else size for axis, size in enumerate(value.shape)]
        return d.inner(d.add("ReduceMean", [value, d.integers(*axes)], shape))

    axes = d.one_of((-1,), (-1,), (-2, -1), (-2,))
    centre = mean(usually(d, x, d.add("Abs", [x], x.shape)), axes)
    centred = d.inner(d.add("Sub", usually(d, [x, centre], [centre, x]), x.shape))
    if d.chance(0.5):
        square = d.add("Mul", [centred, centred], x.shape)
    else:
        square = d.add("Pow", [centred, d.constant(usually(d, 2, 4))], x.shape)
    variance = mean(d.inner(square), usually(d, axes, (-1,), (-2,)))
    shifted = d.inner(d.either_way("Add", variance, d.constant(d.one_of(0.1, 0.02))))
    root = d.inner(d.add("Sqrt", [shifted], shifted.shape))
    y = d.add(usually(d, "Div", "Mul"), [usually(d, centred, x), root], x.shape)
    for op_type in d.one_of(("Mul", "Add"), ("Mul",), ("Add",), (), ("Add", "Mul")):
        shape = usually(d, x.shape[axes[0] :], x.shape, (1,), (x.shape[-2], 1))
        y = d.either_way(op_type, d.inner(y), d.weights(shape))
    return y


def gelu(d, x=None):
    x = x or d.pick()
    if d.chance(0.5):
        scaled = d.either_way("Mul", x, scalar(d, math.sqrt(0.5)))
    else:
        scaled = d.add("Div", [x, scalar(d, math.sqrt(2))], x.shape)
    curve = d.inner(d.add(usually(d, "Erf", "Tanh"), [d.inner(scaled)], x.shape))
    gate, half = d.inner(d.either_way("Add", curve, scalar(d, 1))), scalar(d, 0.5)
    x = usually(d, x, scaled)
    first, second, third = d.one_of((x, gate, half), (x, half, gate), (gate, half, x))
    return d.either_way("Mul", d.inner(d.either_way("Mul", first, second)), third)


def silu(d, x=None):
    x = x or d.pick()
    return d.either_way("Mul", x, d.inner(d.add("Sigmoid", [x], x.shape)))


def _epilogue(d, x):
    for _ in range(d.one_of(1, 0, 2, 3)):
        x = d.one_of(unary, binary, clip, gelu, silu)(d, d.inner(x))
    return x


def product(d):
    x, columns = d.of_rank(2, 2, 3, 1, 4), d.one_of(d.size(), 64, 70)
    *rows, depth = x.shape
    columns = columns if is_small((*rows, columns)) and is_small((depth, columns)) else 1
    turned, shape = d.chance(0.3), (*rows, columns)
    w = d.weights((columns, depth) if turned else (depth, columns), depth)
    if x.rank == 2 and d.chance(0.5):
        c = [d.companion(shape)] if d.chance(0.5) else []
        factors = {"alpha": usually(d, 1.0, 0.5), "beta": usually(d, 1.0, 2.0)}
        y = d.add("Gemm", [x, w, *c], shape, transB=int(turned), **factors)
    else:
        w = d.inner(d.add("Transpose", [w], (depth, columns))) if turned else w
        y = d.add("MatMul", [x, w], shape)
    if d.chance(0.7):
        y = d.either_way("Add", d.inner(y), d.weights(usually(d, (columns,), (*rows, 1), ())))
    return _epilogue(d, y)


def _heads(d, batch, length, heads, width, order):
    """[batch, length, heads, width], transposed; from one wide row where it can be."""
    shape = (batch, length, heads, width)
    if d.chance(0.6):
        wide = (batch, length, heads * width)
        x = d.pick(lambda x: x.shape == wide, lambda: wide)
        x = d.inner(d.add("Reshape", [x, d.integers(0, 0, heads, width)], shape))
    else:
        x = d.input(shape)
    return d.inner(d.add("Transpose", [x], [shape[axis] for axis in order], perm=order))


def _masked(d, scores):
    batch, _, rows, keys = scores.shape
    shape = d.one_of((batch, 1, 1, keys), (rows, keys), (batch, 1, rows, keys), (rows, 1))
    blocked = d.constant(d.one_of(-np.inf, np.finfo(d.dtype).min, -30))
    allowed = d.input(shape, bool)
    if d.chance(0.4):
        return d.add("Where", [allowed, scores, blocked], scores.shape)
    return d.either_way("Add", scores, d.add("Where", [allowed, d.constant(0), blocked], shape))


def attention(d):
    batch, heads = d.one_of(1, 2, "n"), d.one_of(2, 1, 3)
    rows, width = d.one_of("m", 1, 5, 17), d.one_of(4, 1, 7, 16, 19)
    keys, shared = d.one_of(rows, 3, 33, "n"), usually(d, heads, 1)
    query = _heads(d, batch, rows, heads, width, (0, 2, 1, 3))
    key = _heads(d, usually(d, batch, 1), keys, shared, width, (0, 2, 3, 1))
    value = _heads(d, batch, keys, shared, usually(d, width, 3), (0, 2, 1, 3))
    if d.chance(0.4):
        query, key = (d.either_way("Mul", one, scalar(d, width**-0.25)) for one in (query, key))
    scores = d.inner(d.add("MatMul", [query, key], (batch, heads, rows, keys)))
    if d.chance(0.6):
        scores = d.inner(d.add("Div", [scores, scalar(d, width**0.5)], scores.shape))
    scores = d.one_of(_masked, lambda d, x: x, binary)(d, scores)
    weights = d.inner(d.add("Softmax", [scores], scores.shape, axis=usually(d, -1, 2, 1)))
    if d.chance(0.3):
        test = d.add("IsNaN", [weights], weights.shape)
        weights = d.add("Where", [test, d.constant(usually(d, 0, 1)), weights], weights.shape)
    y = d.add("MatMul", [weights, value], (batch, heads, rows, value.shape[-1]))
    order = usually(d, (0, 2, 1, 3), (0, 1, 3, 2), (2, 0, 1, 3))
    return d.add("Transpose", [d.inner(y)], [y.shape[axis] for axis in order], perm=order)


def _image(d):
    def fits(x):
        sizes_fit = x.rank in (3, 4) and not {0, "n"} & set(x.shape[1:])
        return sizes_fit and isinstance(x.shape[1], int) and is_small((8, *x.shape))

    def shape():
        spatial = [d.one_of(5, "m", 1, 8, 19) for _ in range(d.one_of(2, 2, 1))]
        return (d.one_of(1, 2, "n"), d.one_of(3, 1, 4, 8, 16), *spatial)

    return d.pick(fits, shape)


def _window(d, x):
    """Attributes that suit every size that `x` can have, and the sizes that they give."""
    window = {"kernel_shape": [], "strides": [], "dilations": [], "pads": []}
    sizes = []
    for size in x.shape[2:]:
        kernel, dilation = d.one_of(3, 1, 5), usually(d, 1, 2)
        stride = 1 if size == "m" else d.one_of(1, 2)
        reach = (kernel - 1) * dilation
        padding = 0 if size != "m" and size > reach and d.chance(0.4) else reach // 2
        sizes.append(size if size == "m" else (size + 2 * padding - reach - 1) // stride + 1)
        for values, one in zip(window.values(), (kernel, stride, dilation, padding), strict=True):
            values.append(one)
    return window | {"pads": window["pads"] * 2}, sizes


def convolution(d, x=None):
    x = x or _image(d)
    (window, sizes), channels = _window(d, x), x.shape[1]
    groups = d.one_of(1, 1, channels, math.gcd(channels, 2))
    filters = groups * (d.one_of(1, 1, 2) if groups > 2 else d.one_of(4, 1, 8, 17))
    each = (channels // groups, *window["kernel_shape"])
    inputs = [x, d.weights((filters, *each), math.prod(each))]
    inputs += [d.weights((filters,))] if d.chance(0.5) else []
    y = d.add("Conv", inputs, (x.shape[0], filters, *sizes), group=groups, **window)
    if d.chance(0.6):
        statistics = [d.weights((filters,)) for _ in range(3)]
        variance = d.constant(d.numbers.uniform(0.5, 2, filters))
        inputs = [d.inner(y), *statistics, variance]
        y = d.add("BatchNormalization", inputs, y.shape, epsilon=d.one_of(1e-5, 0.5))
    if d.chance(0.3):
        by_channel = d.weights(usually(d, (filters, *[1] * len(sizes)), y.shape[-1:]))
        y = d.either_way(d.one_of("Add", "Mul"), d.inner(y), by_channel)
    return _epilogue(d, y)


def pooling(d, x=None):
    x = x or _image(d)
    if d.chance(0.3):
        return d.add("GlobalAveragePool", [x], (*x.shape[:2], *[1] * (x.rank - 2)))
    window, sizes = _window(d, x)
    if d.chance(0.5):
        return d.add("MaxPool", [x], (*x.shape[:2], *sizes), **window)
    counted = d.one_of(0, 1)
    return d.add("AveragePool", [x], (*x.shape[:2], *sizes), count_include_pad=counted, **window)


def _enlarged(d, x):
    if "m" in x.shape or not is_small((4, *x.shape)):
        return x
    shape = (*x.shape[:2], *(2 * size for size in x.shape[2:]))
    scales = d.constant([1, 1, *[2] * (x.rank - 2)], np.float32)
    return d.add("Resize", [x, Value("", ()), scales], shape, mode=d.one_of("nearest", "linear"))


def _joined(d, x):
    """Two paths from one image, as residual and dense blocks have."""
    y = d.one_of(silu, binary, unary)(d, x)
    if d.chance(0.5) or x.shape[1] > 32:
        return d.either_way("Add", x, y)
    return d.add("Concat", [x, y], (x.shape[0], 2 * x.shape[1], *x.shape[2:]), axis=1)


def _gated(d, x):
    mean = d.add("GlobalAveragePool", [x], (*x.shape[:2], *[1] * (x.rank - 2)))
    return d.either_way("Mul", x, d.add("HardSigmoid", [mean], mean.shape))


def convolutional_block(d):
    x = convolution(d)
    for _ in range(d.one_of(1, 2, 3)):
        x = d.one_of(convolution, _joined, pooling, _enlarged, _gated)(d, d.inner(x))
    return convolution(d, x) if x.shape[1] < 64 else x


PATTERNS = (product, layer_normalization, gelu, attention, convolution, pooling, silu)
PATTERNS += (convolutional_block,)
