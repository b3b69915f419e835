"""`trace`: every value of one run."""
