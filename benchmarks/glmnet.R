# The lasso path by glmnet, for solvers.py. Each line of input is "ready", a tolerance to fit
# with, or "coef" for the last fit's coefficients, and gets one line in reply.
suppressMessages(library(glmnet))
glmnet.control(fdev = 0, devmax = 1) # Never end the path early.

source <- file(commandArgs(trailingOnly = TRUE)[1], "rb")
sizes <- readBin(source, "double", 3)
alphas <- readBin(source, "double", sizes[3])
y <- readBin(source, "double", sizes[1])
X <- matrix(readBin(source, "double", sizes[1] * sizes[2]), sizes[1])
close(source)

fit_path <- function(X, tolerance) {
  glmnet(X, y, "binomial", lambda = alphas, standardize = FALSE, thresh = tolerance, maxit = 1e7)
}
path <- fit_path(X[, 1:10], 1e-4) # The warm-up has to happen in this process.

requests <- file("stdin", "r")
while (length(request <- readLines(requests, 1))) {
  if (request == "coef") {
    cat(sprintf("%.17g", as.matrix(coef(path))))
  } else if (request != "ready") {
    path <- fit_path(X, as.numeric(request))
  }
  cat("\n")
  flush(stdout())
}
