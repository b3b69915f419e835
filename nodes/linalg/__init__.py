"""Matrix products, other operators on matrices, and spectra."""
