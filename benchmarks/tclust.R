# Times one call of R's tclust package, and prints the seconds and then its objectives.
# Arguments: a file of doubles by column, n, p, k, the function, and whether to run in parallel.
suppressPackageStartupMessages(library(tclust))
arguments <- commandArgs(trailingOnly = TRUE)
n <- as.integer(arguments[2])
p <- as.integer(arguments[3])
k <- as.integer(arguments[4])
parallel <- as.logical(arguments[6])
x <- matrix(readBin(arguments[1], "double", n * p), n, p)

run <- function() {
  switch(arguments[5],
    tclust = tclust(x, k, alpha = 0.05, restr.fact = 12, parallel = parallel)$obj,
    tkmeans = {
      fit <- tkmeans(x, k, alpha = 0.05, parallel = parallel)
      kept <- fit$cluster > 0
      -sum((x[kept, ] - t(fit$centers)[fit$cluster[kept], ])^2)
    },
    ctlcurves = t(ctlcurves(x, 1:k, parallel = parallel, trace = 0)$obj)
  )
}

set.seed(1)
if (!parallel && n <= 2000 && arguments[5] == "tclust") invisible(run())
seconds <- system.time(objective <- suppressWarnings(run()))[["elapsed"]]
cat("\n", sprintf("%.17g", c(seconds, objective)), "\n")
