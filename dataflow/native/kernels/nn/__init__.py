"""Normalisations, Softmax and the recurrent layers."""
