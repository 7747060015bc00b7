"""Sampling from arrays: check the arguments, choose a kernel, wrap the result."""
