"""BERT-like encoders, from token ids or from text."""

from dataflow.bert.model import BertModel

__all__ = ["BertModel"]
