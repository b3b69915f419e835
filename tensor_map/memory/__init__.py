"""Where values lie: entries and their layout, the tensor map, scratch space and weights."""
