import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from tensor_map.memory.layout import Lifetime, lay_out

lifetimes = st.builds(
    lambda nbytes, first, length: Lifetime(nbytes, first, first + length),
    st.integers(0, 2000),
    st.integers(0, 20),
    st.integers(0, 8),
)


@settings(derandomize=True, deadline=None)
@given(st.lists(lifetimes, max_size=30))
def test_buffers_that_are_live_together_share_no_byte(buffers):
    layout = lay_out(buffers)
    placed = list(zip(buffers, layout.offsets, strict=True))
    assert all(at % 64 == 0 and at + one.nbytes <= layout.nbytes for one, at in placed)
    for (a, at_a), (b, at_b) in itertools.combinations(placed, 2):
        if a.nbytes and b.nbytes and a.first <= b.last and b.first <= a.last:
            assert at_a + a.nbytes <= at_b or at_b + b.nbytes <= at_a


def test_a_chain_needs_two_buffers():
    assert lay_out([Lifetime(640, step, step + 1) for step in range(50)]).nbytes == 1280
