"""Checks one of onnxruntime's own operators against onnxruntime."""

import dataflow
from tests.support import ENGINES, assert_same, check, check_sizes, model, node, reference_session

DOMAIN = "com.microsoft"


def vendor_model(op_type, feeds, constants=None, outputs="y", *, inputs=None, **attributes):
    """One node that reads `inputs`, or else the feeds and then the constants."""
    inputs = inputs or " ".join([*feeds, *(constants or {})])
    one = node(op_type, inputs, outputs, **{"domain": DOMAIN, **attributes})
    return model(one, feeds, outputs.replace("-", ""), constants, domains={DOMAIN: 1})


def check_vendor(
    op_type, feeds, constants=None, outputs="y", *, native=False, tolerance=1e-5, **attributes
):
    """On both engines, with and without the optimiser. Returns the optimised native session."""
    proto = vendor_model(op_type, feeds, constants, outputs, **attributes)
    want = reference_session(proto).run(None, feeds)
    for engine in ENGINES:
        plain = dataflow.InferenceSession(proto, engine=engine, optimize=False)
        assert_same(plain.run(None, feeds), want, tolerance)
    return check(proto, feeds, want=want, tolerance=tolerance, native=native)


def check_vendor_sizes(op_type, feeds_for, constants=None, outputs="y", **attributes):
    """`feeds_for(batch, length)` at new sizes plans nothing. Axes that differ are left open."""
    feeds, other = feeds_for(2, 5), feeds_for(3, 7)
    declared = {
        name: (
            x.dtype,
            [a if a == b else None for a, b in zip(x.shape, other[name].shape, strict=True)],
        )
        for name, x in feeds.items()
    }
    proto = vendor_model(op_type, declared, constants, outputs, **attributes)
    check_sizes(proto, [feeds, other], [feeds_for(2, 6), feeds_for(4, 9)], tolerance=1e-4)
