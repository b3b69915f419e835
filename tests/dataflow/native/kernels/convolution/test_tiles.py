import dataclasses

import numpy as np
import pytest

import dataflow
from dataflow.native.codegen.target import host
from dataflow.native.kernels.convolution import tiles
from tensor_map.dtypes import FLOAT32
from tests.support import assert_same, model, node, normal

LANES = host().lanes(FLOAT32)


@pytest.fixture(params=[16, 32])
def registers(request, monkeypatch):
    """Panels are laid out as for so many registers, whatever this processor has."""
    target = dataclasses.replace(host(), registers=request.param)
    monkeypatch.setattr(tiles, "host", lambda: target)
    return request.param


def test_panels_suit_the_kernel_and_the_threads(registers):
    for filters in range(2 * LANES, 20 * LANES):
        tiling = tiles.Tiling(filters, FLOAT32, depth=64)
        widths = [len(panel) for panel in tiling.panels]
        assert sum(widths) == len(tiling.starts)
        assert len(set(widths)) <= 2
        assert widths[-1] > 1
        firsts = {tiling.starts[panel.start] for panel in tiling.panels}
        assert firsts >= set(range(0, filters - tiling.unit + 1, tiling.unit))


def test_wide_panels_need_registers_and_room_in_the_cache(registers):
    shallow, deep = (tiles.Tiling(8 * LANES, FLOAT32, depth) for depth in (64, 1 << 16))
    assert len(shallow.panels) == (2 if registers == 32 else 4)
    assert len(deep.panels) == 4


@pytest.mark.parametrize("taps", [1, 3])
@pytest.mark.parametrize("vectors", [4, 5, 6, 7, 8, 10, 11])
def test_each_filter_meets_its_epilogue_once(registers, vectors, taps):
    filters, pads = vectors * LANES - 1, [taps // 2] * 4
    nodes = [
        node("Conv", "x v", "other"),
        node("Conv", "x w", "c", pads=pads),
        node("Add", "c other", "s"),
        node("Tanh", "s"),
    ]
    feeds = {"x": normal(1, 128, 11, 13)}
    constants = {"v": normal(filters, 128, 1, 1), "w": normal(filters, 128, taps, taps)}
    constants = {name: weights / np.float32(64) for name, weights in constants.items()}
    proto = model(nodes, feeds, "y", constants)
    want = dataflow.InferenceSession(proto, engine="numpy").run(None, feeds)
    for threads in (1, 2):
        assert_same(dataflow.InferenceSession(proto, threads=threads).run(None, feeds), want, 1e-4)
