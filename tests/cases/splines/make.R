# Writes expected.json. Run it in this folder. The data is survival's pbc; see docs/study.md.
suppressMessages({library(rms); library(splines); library(survey)})
d <- read.csv("../../../docs/data/pbc.csv", stringsAsFactors = TRUE)
d$dead <- as.numeric(d$status == 2)

# Each of rcspline.eval's rules: ordinary, few rows, ties at one end or both, and ties inside.
d$low_tied <- pmax(d$age, 40)
d$both_tied <- pmin(d$low_tied, 62)
knots <- list()
for (name in c("bili", "albumin", "protime", "low_tied", "both_tied")) for (rows in c(418, 60))
  for (count in 3:7) knots[[length(knots) + 1]] <- list(
    variable = name, rows = rows, count = count,
    knots = suppressWarnings(rcspline.eval(d[[name]][1:rows], nk = count, knots.only = TRUE)))

limits <- function(one) exp(c(one$Contrast, one$Lower, one$Upper))
quartiles <- function(x) unname(quantile(x, c(0.25, 0.75)))
# The p-value of the first test of non-linearity below a variable's own row.
nonlinear <- function(fit, name) {
  table <- anova(fit)
  after <- seq(grep(paste0("^", name), rownames(table))[1], nrow(table))
  table[after[grep("Nonlinear", rownames(table)[after])[1]], "P"]
}
from_rms <- function(formula, ours, ...) {
  used <- droplevels(na.omit(d[all.vars(formula)]))
  options(datadist = "ranges"); ranges <<- datadist(used)
  fit <- lrm(formula, used, eps = 1e-10)
  between <- function(x) limits(contrast(fit, list(bili = x[2], ...), list(bili = x[1], ...)))
  list(formula = ours, slopes = unname(coef(fit)[-seq_len(num.intercepts(fit))]),
       quartiles = between(quartiles(used$bili)), one_to_four = between(c(1, 4)),
       nonlinear_p = nonlinear(fit, "bili"))
}
models <- list(
  plain = from_rms(dead ~ age + rcs(bili, 4), "dead ~ age + rcs(bili, 4)"),
  logged = from_rms(dead ~ rcs(log(bili), 5) + rcs(albumin, 3), "dead ~ rcs(log(bili)) + rcs(albumin, 3)"),
  given = from_rms(dead ~ rcs(bili, c(0.5, 1, 3, 10)), "dead ~ rcs(bili, c(0.5, 1, 3, 10))"),
  squared = from_rms(dead ~ age + pol(bili, 2), "dead ~ age + bili + I(bili**2)"),
  crossed = from_rms(dead ~ rcs(bili, 3) * sex, "dead ~ rcs(bili, 3) * sex", sex = "f"),
  ordinal = from_rms(stage ~ age + rcs(bili, 4), "stage ~ age + rcs(bili, 4)"))

# Other bases, and a survey: the difference of the model's columns, with its standard error.
exact <- glm.control(epsilon = 1e-14)
from_columns <- function(fit, ours, df = Inf) {
  x <- model.matrix(delete.response(terms(fit)), data.frame(bili = c(1, 4), age = 50))
  w <- x[2, ] - x[1, ]
  reach <- qt(0.975, df) * sqrt(drop(w %*% vcov(fit) %*% w))
  list(formula = ours, one_to_four = exp(sum(w * coef(fit)) + c(0, -reach, reach)))
}
bases <- list(
  ns = from_columns(glm(dead ~ age + ns(bili, df = 3), binomial, d, control = exact), "dead ~ age + ns(bili, df=3)"),
  bs = from_columns(glm(dead ~ age + bs(bili, df = 5), binomial, d, control = exact), "dead ~ age + bs(bili, df=5)"),
  poly = from_columns(glm(dead ~ age + poly(bili, 3), binomial, d, control = exact), "dead ~ age + poly(bili, 3)"),
  log = from_columns(glm(dead ~ age + log(bili), binomial, d, control = exact), "dead ~ age + log(bili)"))
design <- svydesign(~I(id %% 20), strata = ~I(id %% 4), weights = ~I(1 + id %% 3), data = d, nest = TRUE)
survey <- lapply(list(crude = dead ~ ns(bili, df = 3), adjusted = dead ~ age + ns(bili, df = 3)), function(formula) {
  fit <- svyglm(formula, design, family = quasibinomial, control = exact)
  from_columns(fit, "", fit$df.residual)$one_to_four
})

jsonlite::write_json(
  list(rms = as.character(packageVersion("rms")), knots = knots, models = models, bases = bases, survey = survey),
  "expected.json", digits = NA, auto_unbox = TRUE, pretty = TRUE)
