"""The race over input that arrives in blocks. Each block yields its few entrants, and a contest keeps the best."""
