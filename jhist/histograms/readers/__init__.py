"""The ways in: records, long and wide tables, and other libraries' histograms."""
