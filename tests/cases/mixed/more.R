# Writes more.json: other random terms, profiles and a test. Run it in this folder: Rscript more.R
suppressMessages(library(lme4))
read <- function(name) read.csv(file.path("data", paste0(name, ".csv")), stringsAsFactors = TRUE)
women <- transform(read("contraception"), use = use == "Y")
anger <- transform(subset(read("verbagg"), id <= 100), r2 = r2 == "Y")
herds <- transform(read("cbpp"), period = factor(period))
sds <- function(covariances) unname(unlist(lapply(covariances, function(v) sqrt(diag(v)))))

control <- glmerControl("bobyqa", tolPwrss = 1e-13, optCtrl = list(rhoend = 1e-8))
m <- glmer(cbind(incidence, size - incidence) ~ period + (1 | herd), herds, binomial, control = control)
out <- list(effect_se = sqrt(drop(attr(ranef(m)$herd, "postVar"))),
            profile = unname(confint(m, quiet = TRUE)), lr = drop1(m, test = "Chisq")$LRT[2])
# This maximum is on the boundary, which glmmTMB cannot reach.
m <- glmer(r2 ~ btype + (0 + btype | id), anger, binomial, control = control)
three <- list(coef = unname(fixef(m)), se = unname(sqrt(diag(as.matrix(vcov(m))))),
              loglik = as.numeric(logLik(m)), sd = sds(VarCorr(m)))

fit <- function(data, formula) {
  control <- glmmTMB::glmmTMBControl(optCtrl = list(rel.tol = 1e-12, sing.tol = 1e-14), conv_check = "skip")
  m <- glmmTMB::glmmTMB(as.formula(formula), data, binomial, control = control)
  list(coef = unname(fixef(m)$cond), se = unname(sqrt(diag(vcov(m)$cond))), loglik = -m$fit$objective,
       sd = sds(VarCorr(m)$cond))
}
out$fits <- list(
  three_columns = three,
  independent = fit(anger, "r2 ~ btype + Anger + diag(btype | id)"),
  crossed_slope = fit(anger, "r2 ~ situ + Gender + (situ | id) + (1 | item)"),
  cells_offset = fit(women, "use ~ urban + offset(age / 50) + (1 | district:urban)"))
writeLines(jsonlite::toJSON(out, auto_unbox = TRUE, digits = 8, pretty = TRUE), "more.json")
