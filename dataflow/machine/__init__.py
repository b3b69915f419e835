"""The words that native code and Python share: tables, frames, and a workspace's state.

Nothing here needs LLVM or a graph.
"""
