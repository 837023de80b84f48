"""Results as plain arrays and JSON, which is what files and pickles hold."""
