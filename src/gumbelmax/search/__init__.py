"""The race where the items cannot be listed."""
