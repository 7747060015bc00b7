"""Sampling rows from frames, files and clusters."""
