"""From a graph and concrete input shapes to stages: operations on entries with arena offsets."""
