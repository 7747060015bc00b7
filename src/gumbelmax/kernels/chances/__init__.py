"""The race integrated over time. These kernels take float64 logits in rows padded with -inf to a multiple of BLOCK."""
