"""`show`: the chain, a node a line."""
