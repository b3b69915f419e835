"""What kernels are written with: the builder, its values, vector maths, formulas and targets."""
