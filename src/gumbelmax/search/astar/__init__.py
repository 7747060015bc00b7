"""The race over a continuous space."""
