"""Triton kernels and their launchers: clean tensors in, tensors out, and never a wait for the card."""
