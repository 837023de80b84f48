# Times mclustBIC, and prints the seconds and then each row's cluster under its best model.
# Arguments: a file of doubles by column, n, p, and the least and the most clusters.
suppressPackageStartupMessages(library(mclust))
arguments <- commandArgs(trailingOnly = TRUE)
sizes <- as.integer(arguments[2:5])
x <- matrix(readBin(arguments[1], "double", sizes[1] * sizes[2]), sizes[1], sizes[2])

set.seed(1)
seconds <- system.time(found <- mclustBIC(x, G = sizes[3]:sizes[4], verbose = FALSE))[["elapsed"]]
cat("\n", seconds, summary(found, x)$classification, "\n")
