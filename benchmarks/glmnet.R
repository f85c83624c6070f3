# The lasso path by glmnet, cross-validated or not, for solvers.py. Each line of input is "ready", a
# tolerance to fit with, or "coef" for the last fit's coefficients, and gets one in reply.
suppressMessages(library(glmnet))
glmnet.control(fdev = 0, devmax = 1) # Never end the path early.

source <- file(commandArgs(trailingOnly = TRUE)[1], "rb")
read <- function(count) readBin(source, "double", count)
sizes <- setNames(as.list(read(5)), c("rows", "columns", "alphas", "sparse", "validated"))
alphas <- read(sizes$alphas)
y <- read(sizes$rows)
folds <- read(sizes$rows)
if (sizes$sparse) {
  starts <- read(sizes$columns + 1)
  rows <- read(max(starts))
  shape <- c(sizes$rows, sizes$columns)
  X <- Matrix::sparseMatrix(i = rows + 1, p = starts, x = read(max(starts)), dims = shape)
} else {
  X <- matrix(read(sizes$rows * sizes$columns), sizes$rows)
}
close(source)

fit_path <- function(X, tolerance) {
  arguments <- list(
    quote(X), quote(y),
    family = "binomial", lambda = alphas, standardize = FALSE, thresh = tolerance, maxit = 1e7
  )
  if (!sizes$validated) {
    return(do.call(glmnet, arguments))
  }
  do.call(cv.glmnet, c(arguments, list(foldid = folds)))$glmnet.fit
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
