"""Saving and loading, and opening what earlier releases stored."""
