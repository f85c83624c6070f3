# Writes expected.json from docs/data/indomethacin.csv. Run it in this folder: Rscript make.R
# It was made with marginaleffects 0.32.0 and sandwich.
suppressMessages({library(marginaleffects); library(sandwich); library(jsonlite)})
d <- read.csv("../../../docs/data/indomethacin.csv")
d <- transform(d, rx = relevel(factor(rx), "placebo"), y = as.integer(pancreatitis == "yes"),
               male = as.integer(gender == "male"), old = factor(age > 45), w = age %% 3 + 1,
               ward = seq_along(age) %% 40, arm = factor(c("a", "b", "c")[seq_along(age) %% 3 + 1]))
fit <- function(f, ...) {
  control <- list(epsilon = 1e-14, maxit = 100)
  call <- list(f, binomial, d, control = control, ...)
  do.call(glm, c(call, list(start = coef(do.call(glm, call)))))
}

ratios <- function(model, ...) {
  r <- avg_comparisons(model, comparison = "lnratioavg", numderiv = list("fdcenter", eps = 1e-6), ...)
  with(r, data.frame(term, contrast, estimate = exp(estimate), lower = exp(conf.low), upper = exp(conf.high), p = p.value))
}
curved <- fit(y ~ rx * risk + log(age) + male + arm)
out <- list(ratios = list(
  plain = ratios(curved),
  cluster = ratios(curved, vcov = vcovCL(curved, d$ward, type = "HC0")),
  weights = ratios(fit(y ~ rx * risk + log(age) + male + arm, weights = d$w), wts = d$w)))

subgroup <- function(by, treatment, others) {
  separate <- fit(reformulate(c(by, paste0(by, ":", treatment), others), "y"))
  common <- fit(reformulate(c(by, treatment, others), "y"))
  effects <- sort(grep(":", names(coef(separate)), value = TRUE))
  limits <- exp(cbind(coef(separate), confint.default(separate))[effects, ])
  list(odds_ratio = limits[, 1], lower = limits[, 2], upper = limits[, 3], p = coef(summary(separate))[effects, 4],
       p_interaction = anova(common, separate, test = "LRT")[2, 5])
}
out$subgroups <- list(gender = subgroup("gender", "rx", c("age", "risk")), age = subgroup("old", "rx", c("age", "gender", "risk")),
                      sod = subgroup("sod", "rx", c("age", "gender", "risk")))
out$arms <- subgroup("sod", "arm", "risk")
write_json(out, "expected.json", dataframe = "columns", auto_unbox = TRUE, digits = NA, pretty = TRUE)
