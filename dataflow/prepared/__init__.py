"""Prepared models: one file with a model's plans, kernels and packed weights, for later processes.

Reading one imports neither onnx nor LLVM. Whatever goes wrong with one costs only time.
"""
