"""Clusters. Each partition is reduced to its leaders, and those are merged in a tree on the workers."""
