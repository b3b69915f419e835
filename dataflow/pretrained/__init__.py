"""The files of a pretrained model, and the tokenizer that they describe."""

from dataflow.pretrained.files import Pretrained, import_extra
from dataflow.pretrained.tokenizer import build_tokenizer, special_tokens

__all__ = ["Pretrained", "build_tokenizer", "import_extra", "special_tokens"]
