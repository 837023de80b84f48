"""Divisive clustering: one tree, grown by a search over cuts or for splinter groups."""
