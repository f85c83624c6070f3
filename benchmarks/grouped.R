# Prints the seconds and the log-likelihood of one fit with standard errors, by default settings.
# Usage: Rscript grouped.R rows.csv "y ~ x + (1 | g)" glmer0|glmmTMB
args <- commandArgs(trailingOnly = TRUE)
run <- function(formula, data) switch(args[3],
  glmer0 = lme4::glmer(formula, data, binomial, nAGQ = 0),
  glmmTMB = glmmTMB::glmmTMB(formula, data, binomial))

data <- read.csv(args[1])
# A tiny fit first, so that loading code is not charged to the timed one.
invisible(suppressMessages(run(cbind(incidence, size - incidence) ~ (1 | herd), lme4::cbpp)))
seconds <- system.time(vcov(fit <- run(as.formula(args[2]), data)))[["elapsed"]]
cat(seconds, format(as.numeric(logLik(fit)), digits = 15), "\n")
