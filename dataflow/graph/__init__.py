"""A model's nodes as a DAG and a chain, and the pass that finds each value's spec."""
