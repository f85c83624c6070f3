# Writes more.json from data/. Run it in this folder: Rscript make.R
suppressMessages(library(survey))

nhanes <- read.csv("data/nhanes.csv")
strat <- read.csv("data/apistrat.csv")
clus <- read.csv("data/apiclus1.csv")
strat$y <- strat$sch_wide == "Yes"
clus$y <- clus$sch_wide == "Yes"
tight <- glm.control(epsilon = 1e-14, maxit = 100)

national <- function(psu = ~SDMVPSU) {
  svydesign(psu, strata = ~SDMVSTRA, weights = ~WTMEC2YR, nest = TRUE, data = nhanes)
}
jackknife <- function(scale = 14 / 15, rscales = rep(1, 15)) {
  svrepdesign(data = clus, repweights = "rep[0-9]+", weights = ~pw, type = "other",
              scale = scale, rscales = rscales, combined.weights = TRUE)
}
# Starting at the optimum makes glm's last weights, and so its errors, those of the optimum.
binary <- function(formula, design) {
  fit <- function(start) {
    do.call(svyglm, list(formula, design, family = quasibinomial(), control = tight, start = start))
  }
  fit(coef(fit(NULL)))
}
numbers <- function(fit, df = fit$df.residual) {
  list(estimate = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))), df = df)
}

# A multinomial fit by nnet. Rows of `b` are the columns of `x`.
multinomial <- function(formula, data, w) {
  data$w <- w / mean(w)
  fit <- nnet::multinom(formula, data, weights = w, reltol = 1e-16, abstol = 0, maxit = 2000,
                        trace = FALSE, Hess = TRUE)
  x <- model.matrix(formula, data)
  residuals <- (nnet::class.ind(data[[all.vars(formula)[1]]]) - fitted(fit))[, -1]
  scores <- do.call(cbind, lapply(seq_len(ncol(residuals)), function(k) residuals[, k] * x))
  list(estimate = c(t(coef(fit))), influence = scores %*% solve(fit$Hessian) / mean(w))
}

out <- list()
for (rule in c("average", "certainty")) {
  options(survey.lonely.psu = rule)
  out[[rule]] <- numbers(binary(HI_CHOL ~ agecat + RIAGENDR, national(~psu_lonely)))
}
options(survey.lonely.psu = "fail")

out$condition <- numbers(binary(HI_CHOL ~ agecat + RIAGENDR,
                                subset(national(), race == 4 & agecat != "0-19")))
out$clusters_fpc <- numbers(binary(y ~ ell + meals,
                                   svydesign(~dnum, weights = ~pw, fpc = rep(757, 183), data = clus)))
out$replicates_subset <- numbers(binary(y ~ ell + meals, subset(jackknife(), stype != "E")))
out$replicate_scales <- numbers(binary(y ~ ell + meals, jackknife(1, (1:15) / 15)))
out$spline <- numbers(binary(y ~ splines::bs(meals, df = 4),
                             svydesign(~1, strata = ~stype, weights = ~pw, data = strat)))

nhanes$age <- factor(nhanes$agecat, ordered = TRUE)
out$ordinal <- numbers(svyolr(age ~ HI_CHOL + factor(race), national(),
                              control = list(reltol = 1e-16, maxit = 2000)))
clus$level <- factor(clus$stype, c("E", "M", "H"), ordered = TRUE)
out$ordinal_replicates <- with(list(found = withReplicates(jackknife(), function(w, data) {
  data$w <- w / mean(w)
  fit <- suppressWarnings(MASS::polr(level ~ I(ell / 10) + I(meals / 10), data, weights = w,
                                     control = list(reltol = 1e-16, maxit = 2000)))
  c(coef(fit), fit$zeta)
})), numbers(found, 12))

fit <- multinomial(agecat ~ RIAGENDR + domain, nhanes, nhanes$WTMEC2YR)
out$multinomial <- list(estimate = fit$estimate, df = degf(national()) + 1 - 9,
                        se = unname(SE(svytotal(fit$influence, national()))))
out$multinomial_replicates <- numbers(withReplicates(jackknife(), function(w, data) {
  multinomial(stype ~ I(ell / 10) + I(meals / 10), data, w)$estimate
}), 9)

# Predictive margins, with the part of their variance that comes from the coefficients.
complete <- subset(national(), !is.na(HI_CHOL))
margins <- svypredmeans(svyglm(HI_CHOL ~ agecat, complete, family = quasibinomial(), control = tight),
                        ~factor(race))
parts <- attr(attr(margins, "var"), "parts")[[1]]
at <- order(names(coef(margins)))
change <- cbind(-1, diag(3))
out$effects <- list(estimate = c(change %*% coef(margins)[at]), means = unname(coef(margins)[at]),
                    se = sqrt(diag(change %*% parts[at, at] %*% t(change))))

fit <- binary(HI_CHOL ~ agecat + RIAGENDR, national())
link <- predict(fit, data.frame(agecat = c("20-39", "60+"), RIAGENDR = 1:2))
out$prediction <- list(estimate = unname(coef(link)), se = unname(SE(link)), df = fit$df.residual)

# Measures of that fit's predictions, taken as fixed.
complete <- update(complete, p = round(c(fitted(fit)), 12))
complete <- update(complete, called = p >= 0.15, link = qlogis(p))
ratio <- function(top, bottom) {
  found <- svyratio(top, bottom, complete)
  list(estimate = unname(coef(found)), se = unname(SE(found)))
}
out$sensitivity <- ratio(~I(called * HI_CHOL), ~HI_CHOL)
out$observed_expected <- ratio(~HI_CHOL, ~p)
out$slope <- numbers(binary(HI_CHOL ~ link, complete))
auc <- function(w, data) {
  events <- tapply(w * data$HI_CHOL, data$p, sum)
  others <- tapply(w * (1 - data$HI_CHOL), data$p, sum)
  sum(events * (cumsum(others) - others / 2)) / sum(events) / sum(others)
}
# Each unit's total influence is the derivative of the AUC by a factor on its weights.
w <- weights(complete)
unit <- paste(complete$variables$SDMVSTRA, complete$variables$SDMVPSU)
slopes <- sapply(unique(unit), function(u) {
  step <- 1e-5 * (unit == u)
  (auc(w * (1 + step), complete$variables) - auc(w * (1 - step), complete$variables)) / 2e-5
})
out$auc <- list(estimate = auc(w, complete$variables), df = degf(complete),
                se = c(SE(svytotal(slopes[unit] / ave(w, unit, FUN = sum), complete))))

jsonlite::write_json(out, "more.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
