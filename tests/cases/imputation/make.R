# Writes more.json: Rscript make.R
suppressMessages({library(mice); library(mitml); library(survey); library(lme4)})
read <- function(name) read.csv(file.path("data", name), na.strings = "", stringsAsFactors = TRUE)
long <- read("pbc_completed.csv")
sets <- lapply(split(long, long$imputation), transform, site = (seq_len(418) - 1) %% 22)
tight <- glm.control(1e-13, 100)

# Rubin's rules for all the estimates, and D1 for those at `tested`.
pooled <- function(fit, estimate, covariance, df, tested) {
  fits <- lapply(sets, fit)
  q <- sapply(fits, estimate)
  u <- simplify2array(lapply(fits, function(one) as.matrix(covariance(one))))
  rownames(q) <- names <- paste0("b", seq_len(nrow(q)))
  dimnames(u) <- list(names, names, NULL)
  table <- testEstimates(qhat = q, uhat = u, df.com = df)$estimates
  d1 <- testConstraints(qhat = q, uhat = u, constraints = names[tested], df.com = df)$test
  list(coef = unname(table[, 1]), se = unname(table[, 2]), df = unname(table[, 4]), d1 = d1[1, 1:4])
}
f <- dead ~ age + log_copper + hepato + factor(stage)
logit <- function(d) glm(f, binomial, d, control = tight)
design <- function(d) svydesign(~site, strata = ~I(site %% 2), weights = ~I(1 + site %% 3), data = d)
out <- list(
  multinomial = pooled(
    function(d) nnet::multinom(factor(pmax(stage, 2)) ~ log_copper + hepato, d, Hess = TRUE, reltol = 1e-15, maxit = 1000, trace = FALSE),
    function(one) c(t(coef(one))), vcov, 418 - 6, c(3, 6)),
  ordinal = pooled(
    function(d) MASS::polr(factor(stage) ~ log_copper + hepato, d, Hess = TRUE, control = list(reltol = 1e-15)),
    function(one) c(coef(one), one$zeta), vcov, 418 - 5, 1:2),
  cluster = pooled(logit, coef, function(one) sandwich::vcovCL(one, sets[[1]]$site, "HC0"), 418 - 7, 5:7),
  survey = pooled(function(d) svyglm(f, design(d), family = quasibinomial, control = tight), coef, vcov, 20 + 1 - 7, 5:7),
  mixed = pooled(
    function(d) glmmTMB::glmmTMB(dead ~ log_copper + hepato + (1 | decade), transform(d, decade = floor(age / 5)), binomial),
    function(one) fixef(one)$cond, function(one) vcov(one)$cond, 418 - 4, 2:3)
)

# Rubin's rules for one number, from its value and gradient in each fit.
scalar <- function(of) {
  each <- sapply(sets, function(d) {
    one <- logit(d)
    found <- of(one, d)
    c(found$value, found$gradient %*% vcov(one) %*% found$gradient)
  })
  result <- pool.scalar(each[1, ], each[2, ], n = 418, k = 7)
  list(estimate = result$qbar, se = sqrt(result$t), df = result$df)
}
risk <- function(one, level) {
  X <- model.matrix(one)
  X[, "hepatoyes"] <- level
  p <- plogis(drop(X %*% coef(one)))
  list(value = mean(p), gradient = colMeans(X * p * (1 - p)))
}
linear <- function(w) function(one, d) list(value = sum(w * coef(one)), gradient = w)
out$scalars <- list(
  risk = scalar(function(one, d) risk(one, 1)),
  difference = scalar(function(one, d) Map(`-`, risk(one, 1), risk(one, 0))),
  contrast = scalar(linear(c(0, 0, 0, 0, -1, 0, 1))),
  log_odds = scalar(linear(c(1, 50, 4, 1, 0, 1, 0)))
)

# Every third row also loses its stage, which is then imputed as unordered or as ordered.
for (kind in c("nominal", "ordered")) {
  d <- read("pbc.csv")[c("dead", "age", "log_bili", "hepato", "stage")]
  d$stage[seq(1, 418, 3)] <- NA
  d$stage <- factor(pmax(d$stage, 2), ordered = kind == "ordered")
  imputed <- mice(d, m = 200, maxit = 5, seed = 1, printFlag = FALSE)
  table <- pool(with(imputed, glm(dead ~ age + log_bili + hepato + factor(stage, ordered = FALSE), binomial)))$pooled
  out[[kind]] <- list(coef = table$estimate, se = sqrt(table$t), fmi = table$fmi, monte_carlo_se = sqrt(table$b / 200))
}
jsonlite::write_json(out, "more.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
