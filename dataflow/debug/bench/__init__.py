"""`bench`: the time of a call, beside a rival's."""
