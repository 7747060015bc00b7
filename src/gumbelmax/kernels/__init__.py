"""Numba kernels: clean arrays in, arrays out. They are serial and release the GIL; callers own the threads."""
