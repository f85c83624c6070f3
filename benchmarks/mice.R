# Impute, fit and pool with mice and glm, for imputation.py. Prints the best time in seconds, and
# then the estimates and their standard errors.
suppressMessages(library(mice))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1], na.strings = "", stringsAsFactors = TRUE)
sizes <- as.integer(arguments[2:4])

run <- function(m) {
  imputed <- mice(data, m = m, maxit = sizes[2], seed = 1, printFlag = FALSE)
  fit <- function(table) glm(dead ~ ., binomial, table)
  pool(lapply(complete(imputed, "all"), fit))$pooled
}
pooled <- run(2) # The warm-up has to happen in this process.
seconds <- Inf
for (turn in seq_len(sizes[3])) {
  seconds <- min(seconds, system.time(pooled <- run(sizes[1]))[["elapsed"]])
}
cat(seconds, pooled$estimate, sqrt(pooled$t))
