"""Judging a fit from its arrays: Bayes factors, explanations and projections."""
