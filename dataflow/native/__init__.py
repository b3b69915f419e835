"""The native engine: kernels that Python code generates through llvmlite, and their walk."""
