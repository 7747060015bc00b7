"""Exact probabilities of the race: check the arguments, choose a kernel, wrap the result."""
