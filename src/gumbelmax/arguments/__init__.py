"""Check what callers pass, and put it in the form that kernels take."""
