# Writes more.json: other random terms by glmmTMB, and profiles and tests by lme4.
# Run it in this folder: Rscript more.R
suppressMessages({library(lme4); library(glmmTMB)})
read <- function(name) read.csv(file.path("data", paste0(name, ".csv")), stringsAsFactors = TRUE)
women <- transform(read("contraception"), use = use == "Y")
anger <- transform(subset(read("verbagg"), id <= 100), r2 = r2 == "Y")

fit <- function(data, formula) {
  control <- glmmTMBControl(optCtrl = list(rel.tol = 1e-12, sing.tol = 1e-14), conv_check = "skip")
  m <- glmmTMB(as.formula(formula), data, binomial, control = control)
  list(coef = unname(fixef(m)$cond), se = unname(sqrt(diag(vcov(m)$cond))), loglik = -m$fit$objective,
       sd = unname(unlist(lapply(VarCorr(m)$cond, function(v) sqrt(diag(v))))))
}
fits <- list(
  independent = fit(anger, "r2 ~ btype + Anger + diag(btype | id)"),
  three_columns = fit(anger, "r2 ~ btype + (0 + btype | id)"),
  crossed_slope = fit(anger, "r2 ~ situ + Gender + (situ | id) + (1 | item)"),
  cells_offset = fit(women, "use ~ urban + offset(age / 50) + (1 | district:urban)"))

herds <- transform(read("cbpp"), period = factor(period))
control <- glmerControl("bobyqa", tolPwrss = 1e-13)
m <- glmer(cbind(incidence, size - incidence) ~ period + (1 | herd), herds, binomial, control = control)
out <- list(fits = fits, profile = unname(confint(m, quiet = TRUE)), lr = drop1(m, test = "Chisq")$LRT[2],
            effect_se = sqrt(drop(attr(ranef(m)$herd, "postVar"))))
writeLines(jsonlite::toJSON(out, auto_unbox = TRUE, digits = 8, pretty = TRUE), "more.json")
