import gc

import pytest

import dataflow
from tensor_map.process.collection import collector_paused


def test_the_collector_is_left_as_it_was_found():
    with pytest.raises(dataflow.ModelError):
        dataflow.InferenceSession(b"not a model")
    assert gc.isenabled()
    with collector_paused():
        with collector_paused():
            pass
        assert not gc.isenabled()
    assert gc.isenabled()
