"""What kernels are written with: decorators, explicit vectors and elementary functions. No sampling here."""
