"""What products and convolutions share, of floats and of integers.

`tile` holds their sums in registers. `finish` is what is done to those before they are stored, and
`epilogues` is any formula that remains, applied while they are in cache.
"""
