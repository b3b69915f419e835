"""Small decoder-only language models, spelled as their exporters spell them."""

import itertools

import numpy as np

from tests.support import graph, model, node, normal

VOCABULARY, LAYERS, HEADS, SHARED, SIZE, CONTEXT = 40, 2, 4, 2, 16, 256
HIDDEN = HEADS * SIZE
STYLES = ("optimum", "genai", "standard")
CARRY = {
    f"present.{layer}.{kind}": f"past_key_values.{layer}.{kind}"
    for layer in range(LAYERS)
    for kind in ("key", "value")
}
_FIXED_STATES = {
    "past_key_values.0.key": (SHARED * SIZE, 2),
    "past_key_values.0.value": (SHARED, SIZE, SIZE),
}


class Writer:
    def __init__(self):
        self.nodes, self.constants, self._numbers = [], {}, itertools.count()

    def __call__(self, op_type, *inputs, out=None, **attributes):
        """Inputs that are not names become constants. Returns the first output's name."""
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        out = out or f"v{next(self._numbers)}"
        self.nodes.append(node(op_type, " ".join(names), out, **attributes))
        return out.split()[0]

    def project(self, x, rows, columns, **options):
        weights = normal(rows, columns, seed=next(self._numbers)) / np.float32(rows**0.5)
        return self("MatMul", x, weights, **options)

    def size(self, x, axis):
        return self("Gather", self("Shape", x), axis)

    def _constant(self, value):
        name = f"c{next(self._numbers)}"
        self.constants[name] = np.float32(value) if isinstance(value, float) else value
        return name


def decoder(style, dtype=np.float32, **options):
    """`standard` uses the Attention operator, and `genai` GroupQueryAttention, with `options`."""
    add = Writer()
    x = add("Gather", normal(VOCABULARY, HIDDEN), "input_ids")
    writers = {"optimum": _spelled_out, "genai": _group_query, "standard": _standard}
    writers |= {"hybrid": _hybrid, "sharing": _sharing}
    attend = writers[style](add, **options)
    for layer in range(LAYERS):
        normed = add("LayerNormalization", x, np.ones(HIDDEN, np.float32))
        q, k, v = (add.project(normed, HIDDEN, n * SIZE) for n in (HEADS, SHARED, SHARED))
        past = [f"past_key_values.{layer}.{kind}" for kind in ("key", "value")]
        present = [f"present.{layer}.{kind}" for kind in ("key", "value")]
        mixed = add("Mul", attend(add("Mul", q, 2.0), k, v, past, present), 4.0)
        x = add("Add", x, add.project(mixed, HIDDEN, HIDDEN))
    normed = add("LayerNormalization", x, np.ones(HIDDEN, np.float32))
    add.project(normed, HIDDEN, VOCABULARY, out="logits")
    inputs = {"input_ids": (np.int64, ["batch", "length"])}
    if style != "standard":
        inputs["attention_mask"] = (np.int64, ["batch", "total"])
    if style == "optimum":
        inputs["position_ids"] = (np.int64, ["batch", "length"])
    size = "kv_cache_dim" if style == "genai" else SIZE
    inputs |= {name: (dtype, ["batch", SHARED, "past", size]) for name in CARRY.values()}
    if style == "hybrid":
        inputs |= {name: (dtype, ["batch", *shape]) for name, shape in _FIXED_STATES.items()}
    for name, value in add.constants.items():
        if np.asarray(value).dtype == np.float32:
            add.constants[name] = value.astype(dtype)
    outputs = " ".join(["logits", *CARRY])
    return model(add.nodes, inputs, outputs, add.constants, 23, {"com.microsoft": 1})


def feeds_for(session, ids, past=None):
    """For `ids`, [batch, length], after the `present` outputs of an earlier call."""
    ids = np.asarray(ids, np.int64)
    if not past:
        declared = {one.name: one.shape for one in session.get_inputs()}
        shapes = [declared[name][1:] for name in CARRY.values()]
        shapes = [(SHARED, 0, SIZE) if "past" in shape else shape for shape in shapes]
        past = [np.zeros((len(ids), *shape), np.float32) for shape in shapes]
    seen, total = past[-1].shape[2], past[-1].shape[2] + ids.shape[1]
    feeds = {
        "input_ids": ids,
        "attention_mask": np.ones((len(ids), total), np.int64),
        "position_ids": np.tile(np.arange(seen, total), (len(ids), 1)),
        **dict(zip(CARRY.values(), past, strict=True)),
    }
    return {one.name: feeds[one.name] for one in session.get_inputs()}


def _tables(ratio=0.5):
    angles = np.arange(CONTEXT)[:, None] * ratio ** np.arange(SIZE // 2)
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


def _standard(add):
    def attend(q, k, v, past, present):
        outputs = " ".join([f"{q}.mixed", *present])
        heads = {"q_num_heads": HEADS, "kv_num_heads": SHARED}
        return add("Attention", q, k, v, "-", *past, out=outputs, is_causal=1, **heads)

    return attend


def _hybrid(add):
    """As in Qwen3.5: a convolution and linear attention in the first layer, with their states."""
    later = _group_query(add)

    def attend(q, k, v, past, present):
        if ".0." not in past[0]:
            return later(q, k, v, past, present)
        operands = (add("Transpose", v, perm=(0, 2, 1)), normal(SHARED * SIZE, 1, 3), "-", past[0])
        options = {"domain": "com.microsoft", "activation": "silu"}
        mixed = add("CausalConvWithState", *operands, out=f"mixed {present[0]}", **options)
        decay = add("Neg", add("Sigmoid", add.project(q, HIDDEN, SHARED)))
        operands = (q, k, add("Transpose", mixed, perm=(0, 2, 1)), past[1], decay)
        options = {"q_num_heads": HEADS, "kv_num_heads": SHARED, "update_rule": "gated"}
        outputs = f"read {present[1]}"
        return add("LinearAttention", *operands, out=outputs, domain="com.microsoft", **options)

    return attend


def _sharing(add):
    """As in Gemma 3n: a second attention reads the cache that the first has extended."""
    first = _group_query(add)

    def attend(q, k, v, past, present):
        mixed, empty = first(q, k, v, past, present), np.zeros((1, 0, SHARED * SIZE), np.float32)
        return first(mixed, empty, empty, present, [f"{name}.again" for name in present])

    return attend


def _group_query(add, short_context=None, **attributes):
    """Past a `short_context`, it turns by other tables, as a model with long RoPE does."""
    last = add("Cast", add("Sub", add("ReduceSum", "attention_mask", [1], keepdims=0), 1), to=6)
    total = add("Cast", add.size("attention_mask", 1), to=6)
    tables = _tables()
    if short_context:
        long, short = (
            graph([], {}, f"{name}_cos {name}_sin", {f"{name}_cos": cos, f"{name}_sin": sin})
            for name, (cos, sin) in {"long": _tables(0.9), "short": tables}.items()
        )
        is_long = add("Greater", add.size("attention_mask", 1), short_context)
        add("If", is_long, out="cos sin", then_branch=long, else_branch=short)
        tables = ("cos", "sin")

    def attend(q, k, v, past, present):
        inputs = (q, k, v, *past, last, total, *tables)
        options = {"num_heads": HEADS, "kv_num_heads": SHARED, "do_rotary": 1, **attributes}
        outputs = " ".join([f"{q}.mixed", *present])
        return add("GroupQueryAttention", *inputs, out=outputs, domain="com.microsoft", **options)

    return attend


def _spelled_out(add):
    seen = add.size("past_key_values.0.key", 2)
    total = add("Add", seen, add.size("input_ids", 1))
    places = add("Unsqueeze", add("Range", seen, total, 1), [1])
    kept = add("Unsqueeze", add("Cast", "attention_mask", to=9), [1, 2])
    visible = add("And", add("LessOrEqual", add("Range", 0, total, 1), places), kept)
    mask = add("Where", visible, 0.0, -np.inf)
    cos, sin = (
        add("Unsqueeze", add("Gather", np.tile(table, 2), "position_ids"), [1])
        for table in _tables()
    )

    def by_head(x, heads):
        return add("Transpose", add("Reshape", x, [0, 0, heads, SIZE]), perm=(0, 2, 1, 3))

    def turn(x):
        low, high = (add("Slice", x, [a], [b], [3]) for a, b in ((0, SIZE // 2), (SIZE // 2, SIZE)))
        turned = add("Concat", add("Neg", high), low, axis=-1)
        return add("Add", add("Mul", x, cos), add("Mul", turned, sin))

    def repeat(x):
        wide = add("Expand", add("Unsqueeze", x, [2]), [1, 1, HEADS // SHARED, 1, 1])
        sizes = (add("Shape", x, end=1), [HEADS], add("Shape", x, start=2))
        return add("Reshape", wide, add("Concat", *sizes, axis=0))

    def attend(q, k, v, past, present):
        new = turn(by_head(k, SHARED)), by_head(v, SHARED)
        keys, values = (
            repeat(add("Concat", before, added, out=name, axis=-2))
            for before, added, name in zip(past, new, present, strict=True)
        )
        scores = add("MatMul", turn(by_head(q, HEADS)), add("Transpose", keys, perm=(0, 1, 3, 2)))
        weights = add("Softmax", add("Add", add("Mul", scores, SIZE**-0.5), mask), axis=-1)
        mixed = add("Transpose", add("MatMul", weights, values), perm=(0, 2, 1, 3))
        return add("Reshape", mixed, [0, 0, HIDDEN])

    return attend
