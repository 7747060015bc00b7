"""The race over a tree of sequences."""
