# Times one call of an R package, for contests.py. Prints the best time, and then the answer.
# Usage: Rscript features.R numbers package call answer longest factors column...
# `call` sees the table as `d`, and `answer` sees its result as `fit`. A call that takes over
# `longest` seconds is not repeated. `factors` names the categorical columns, joined by commas.
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages(library(arguments[2], character.only = TRUE))

columns <- arguments[-(1:6)]
numbers <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
d <- as.data.frame(matrix(numbers, ncol = length(columns), dimnames = list(NULL, columns)))
factors <- strsplit(arguments[6], ",")[[1]]
d[factors] <- lapply(d[factors], factor)

run <- function() {
  set.seed(1)
  system.time(fit <<- suppressWarnings(eval(str2lang(arguments[3]), globalenv())))[["elapsed"]]
}
seconds <- run()
if (seconds < as.numeric(arguments[5])) seconds <- min(seconds, run())
cat("\n", sprintf("%.17g", c(seconds, eval(str2lang(arguments[4])))), "\n")
