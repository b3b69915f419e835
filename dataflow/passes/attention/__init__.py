"""Passes that find attention, and what surrounds it in a decoder."""
