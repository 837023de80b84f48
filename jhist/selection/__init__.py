"""Choosing k, α and the constraint: grids, curves and the bootstrap."""
