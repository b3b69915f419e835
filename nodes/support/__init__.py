"""What operators are built from: signatures, evaluation, axes and steps. It holds no operator."""
