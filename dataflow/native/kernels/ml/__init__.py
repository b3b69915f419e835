"""Kernels for the operators of ai.onnx.ml."""
