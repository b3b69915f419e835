"""Mixtures of experts: sort the tokens by expert, multiply, activate, multiply and sum."""
