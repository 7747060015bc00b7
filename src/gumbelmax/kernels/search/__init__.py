"""Kernels for races whose items cannot be listed: boxes, chains and graphs."""
