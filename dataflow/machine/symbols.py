"""Where this process has its kernels."""

#: The address of each kernel that has been linked, by its symbol. None is ever unlinked.
addresses: dict[str, int] = {}
