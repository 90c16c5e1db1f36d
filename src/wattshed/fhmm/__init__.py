"""Factorial hidden Markov models on plain arrays."""
