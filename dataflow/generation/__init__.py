"""Generates tokens and text with decoder-only language models."""

from dataflow.generation.decoder import Decoder

__all__ = ["Decoder"]
