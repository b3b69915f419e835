"""Living in someone else's process: interrupts, forks, limits, lazy imports and caches."""
