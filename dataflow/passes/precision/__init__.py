"""Passes that keep weights narrow in memory, and compute in float32."""
