# Fits each case again, and stops unless the stored coefficients agree.  Usage: Rscript make.R

for (file in list.files("cases", full.names = TRUE)) {
  case <- jsonlite::read_json(file)
  data <- read.csv(file.path("../reference/data", paste0(case$data, ".csv")), stringsAsFactors = TRUE)
  C <- function(x) factor(x)
  frame <- model.frame(as.formula(case$formula), data)
  X <- model.matrix(frame, frame)
  colnames(X) <- names(case$expected$coef)
  y <- as.numeric(factor(model.response(frame))) - 1
  limit <- function(side, none) sapply(colnames(X), function(name) {
    value <- case$options$bounds[[name]][[side]]
    if (is.null(value)) none else value
  })
  lower <- limit(1, -Inf)
  upper <- limit(2, Inf)
  ridge <- c(0, rep(if (is.null(case$options$penalty)) 0 else case$options$penalty$alpha, ncol(X) - 1))
  objective <- function(b) sum(ridge * b^2) / 2 + mean(log1p(exp(X %*% b)) - y * X %*% b)
  gradient <- function(b) ridge * b - drop(crossprod(X, y - plogis(X %*% b))) / nrow(X)

  # L-BFGS-B finds the active bounds, and Newton's method the digits of the rest.
  b <- optim(pmin(pmax(0, lower), upper), objective, gradient, method = "L-BFGS-B", lower = lower, upper = upper,
             control = list(factr = 10, maxit = 1e4, parscale = 1 / c(1, apply(X[, -1], 2, sd))))$par
  free <- b > lower + 1e-10 & b < upper - 1e-10
  for (step in 1:10) {
    p <- drop(plogis(X %*% b))
    hessian <- crossprod(X, X * p * (1 - p)) / nrow(X) + diag(ridge)
    b[free] <- b[free] - solve(hessian[free, free], gradient(b)[free])
  }
  stopifnot(abs(b - unlist(case$expected$coef)) < 1e-10)
  message(case$name, " agrees")
}
