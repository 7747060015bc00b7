"""Test whether any sampler's draws follow the law."""
