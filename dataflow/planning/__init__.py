"""From a graph and its inputs' shapes to stages: operations on entries, with a layout."""
