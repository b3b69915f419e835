import json

import onnx
import pytest

from tests.decoders import VOCABULARY, decoder


@pytest.fixture
def folder(tmp_path):
    """A decoder, with a tokenizer whose words are w0, w1 and so on."""
    pytest.importorskip("tokenizers")
    (tmp_path / "onnx").mkdir()
    onnx.save(decoder("genai"), tmp_path / "onnx" / "model.onnx")
    vocabulary = {f"w{token}": token for token in range(VOCABULARY)}
    description = {
        "version": "1.0",
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"},
        "pre_tokenizer": {"type": "Whitespace"},
        "added_tokens": [],
        "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(description))
    return tmp_path
