"""Factorial hidden Markov models, decoded by forward beam search (DBSI). Arrays in, arrays out."""
