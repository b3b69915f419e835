import numpy as np
import pytest

import dataflow
from tests.nodes.microsoft.vendor import check_vendor, check_vendor_sizes, vendor_model
from tests.support import normal

EACH = np.array([[3, 0, 8], [1, 1, 5]])


def tables(pairs):
    return {"cos": normal(9, pairs), "sin": normal(9, pairs, seed=1)}


@pytest.mark.parametrize("shape", [(2, 3, 160), (2, 4, 3, 40)])
@pytest.mark.parametrize("positions", [EACH, np.array([6])], ids=["each", "first"])
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("partial", [{}, {"rotary_embedding_dim": 12, "num_heads": 4}], ids=str)
def test_layouts_and_options(shape, positions, interleaved, partial):
    feeds, constants = {"x": normal(*shape), "at": positions}, tables(6 if partial else 20)
    check_vendor(
        "RotaryEmbedding", feeds, constants, native=True, interleaved=interleaved, **partial
    )


@pytest.mark.parametrize(
    ("positions", "pairs", "message"),
    [
        (np.array([7]), 4, "position 9 is not among the 9"),
        (-EACH, 4, "position -3 is not among"),
        (EACH[:1], 4, "position_ids has shape"),
        (EACH, 5, "turns 10 features; a head has 8"),
        (EACH.astype(np.int32), 4, "cannot be int32"),
    ],
)
def test_what_does_not_fit_is_an_error(engine, positions, pairs, message):
    feeds = {"x": normal(2, 4, 3, 8), "at": positions}
    proto = vendor_model("RotaryEmbedding", feeds, tables(pairs))
    with pytest.raises(dataflow.DataflowError, match=f"RotaryEmbedding.*{message}"):
        dataflow.InferenceSession(proto, engine=engine).run(None, feeds)


@pytest.mark.parametrize(("features", "pairs"), [(3, 20), (0, 4), (8, 0)])
def test_features_that_make_no_head_are_an_error(engine, features, pairs):
    feeds = {"x": normal(2, 3, features), "at": EACH}
    proto = vendor_model("RotaryEmbedding", feeds, tables(pairs))
    message = f"{features} features cannot be split into heads of {2 * pairs}"
    with pytest.raises(dataflow.ShapeError, match=message):
        dataflow.InferenceSession(proto, engine=engine).run(None, feeds)


def in_sections(batch, length, shape=None):
    positions = np.random.default_rng(length).integers(12, size=(3, batch, length))
    return {"x": normal(*shape or (batch, length, 40)), "positions": positions}


SECTION_TABLES = {"cos": normal(12, 8), "sin": normal(12, 8, seed=1)}
SECTIONS = {"mrope_section": [4, 3, 1], "num_heads": 2, "rotary_embedding_dim": 16}


@pytest.mark.parametrize("shape", [(2, 5, 40), (2, 2, 5, 20)], ids=str)
@pytest.mark.parametrize(
    "options", [{}, {"mrope_layout": 1, "interleaved": 1, "scale": 1.5}], ids=str
)
def test_three_positions_turn_their_own_sections(shape, options):
    feeds = in_sections(2, 5, shape)
    check_vendor("MRotaryEmbedding", feeds, SECTION_TABLES, native=True, **SECTIONS, **options)


def test_new_sizes_of_sections_plan_nothing():
    check_vendor_sizes("MRotaryEmbedding", in_sections, SECTION_TABLES, **SECTIONS)


def test_a_position_of_a_section_must_be_in_the_table(engine):
    feeds = in_sections(1, 2)
    feeds["positions"][2, 0, 1] = -1
    proto = vendor_model("MRotaryEmbedding", feeds, SECTION_TABLES, **SECTIONS)
    with pytest.raises(dataflow.ExecutionError, match="position -1 is not among the 12"):
        dataflow.InferenceSession(proto, engine=engine).run(None, feeds)
