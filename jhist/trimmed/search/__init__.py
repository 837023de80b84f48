"""The search for the best solution: samples, proposals and rounds."""
