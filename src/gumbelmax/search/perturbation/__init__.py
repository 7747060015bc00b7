"""Perturb-and-MAP, and its ready solvers."""
