"""Trimmed clustering: TCLUST, trimmed k-means and the tools that choose k and α."""
