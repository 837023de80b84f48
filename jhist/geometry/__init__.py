"""The geometry of histograms: Wasserstein coordinates, barycentres and embeddings."""
