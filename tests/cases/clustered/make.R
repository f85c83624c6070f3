# Writes data/visits.csv, data/sites.csv and cases/*.json. Run it in this folder: Rscript make.R
suppressMessages({library(geepack); library(clubSandwich); library(jsonlite)})

# ---- Simulated data ---------------------------------------------------------

simulate <- function(sizes, seed) {
  set.seed(seed)
  id <- rep(seq_along(sizes), sizes)
  n <- length(id)
  d <- data.frame(id = paste0("c", id), arm = id %% 2, x = round(rnorm(n), 2),
                  kind = sample(c("a", "b", "c"), n, TRUE), off = round(rnorm(n, 0, 0.3), 2),
                  w = sample(1:3, n, TRUE), m = sample(2:9, n, TRUE),
                  t = unlist(lapply(sizes, function(k) sort(sample(max(k + 2, 8), k)))))
  p <- plogis(-0.5 + 0.6 * d$arm + 0.8 * d$x + d$off + rnorm(length(sizes), 0, 0.9)[id])
  d$y <- rbinom(n, 1, p)
  d$k <- rbinom(n, d$m, p)
  d$k[id <= 2] <- 1 # so that a cluster's own level is finite
  d$solo <- as.integer(id == 6)
  d$flip <- as.integer(xor(d$t %% 2 == 0, xor(id %% 4 < 2, runif(n) < 0.25)))
  d[sample(n), ]
}
write.csv(simulate(rep(1:6, 10), 1), "data/visits.csv", row.names = FALSE, quote = FALSE)
write.csv(simulate(c(1, 2, 14, 14, 20, 25, 31, 40, 40, 55, 70, 120), 2), "data/sites.csv", row.names = FALSE, quote = FALSE)

# ---- clubSandwich for geeglm ------------------------------------------------

# Version 0.5.8 has no methods for geeglm. These give its own CR2 the working covariance.
method <- function(name, f) registerS3method(name, "working", f, asNamespace("clubSandwich"))
method("coef_CS", function(obj) obj$coef)
method("model_matrix", function(obj) obj$D)
method("residuals_CS", function(obj) obj$e)
method("targetVariance", function(obj, cluster) obj$V)
method("weightMatrix", function(obj, cluster) lapply(obj$V, solve))
method("v_scale", function(obj) 1)
registerS3method("bread", "working", function(x, ...) x$bread, asNamespace("sandwich"))

# ---- Cases ------------------------------------------------------------------

renamed <- function(x) {
  x <- sub("(Intercept)", "Intercept", x, fixed = TRUE)
  sub("^(kind|id)(.+)", "\\1[T.\\2]", x)
}
named <- function(x, names) as.list(setNames(as.numeric(x), renamed(names)))

cr2 <- function(fit, V, names) {
  tests <- coef_test(fit, V, test = "Satterthwaite")
  out <- list(se = named(tests$SE, names), df = named(tests$df_Satt, names), p = named(tests$p_Satt, names))
  if (any(kind <- grepl("^kind", names))) {
    joint <- Wald_test(fit, diag(length(names))[kind, ], V, test = "HTZ")
    out$kind <- list(df = 2, f = joint$Fstat, df_denominator = joint$df_denom, p = joint$p_val)
    one <- Wald_test(fit, rbind((names == "kindb") - (names == "kindc") + 2 * (names == "x")), V, test = "HTZ")
    out$contrast <- list(df = one$df_denom, p = one$p_val)
  }
  out
}

write_case <- function(name, kind, data, formula, options, expected)
  write_json(list(name = name, kind = kind, data = data, formula = formula, options = options, expected = expected),
             paste0("cases/", name, ".json"), auto_unbox = TRUE, digits = NA, pretty = TRUE)

prepare <- function(d, formula, o) {
  column <- function(name, default) if (is.null(o[[name]])) rep(default, nrow(d)) else d[[o[[name]]]]
  f <- as.formula(formula)
  list(X = model.matrix(f, d), y = d[[all.vars(f)[1]]] / column("trials", 1), offset = column("offset", 0),
       w = column("trials", 1) * column("weights", 1), id = as.integer(factor(d[[o$cluster]])))
}

glm_case <- function(name, data, formula, ..., cluster = "id") {
  o <- list(cluster = cluster, ...)
  d <- read.csv(paste0("data/", data, ".csv"))
  plain <- o
  if (!is.null(o$weights)) { # weights are frequencies, so repeat the rows
    d <- d[rep(seq_len(nrow(d)), d[[o$weights]]), ]
    plain$weights <- NULL
  }
  p <- prepare(d, formula, plain)
  control <- list(epsilon = 1e-14, maxit = 100)
  fit <- glm(p$y ~ p$X - 1, binomial, weights = p$w, offset = p$offset, control = control)
  fit <- update(fit, start = coef(fit)) # the bread is from the step before the last
  write_case(name, "CR2", data, formula, o, list(
    coef = named(coef(fit), colnames(p$X)), cr2 = cr2(fit, vcovCR(fit, p$id, "CR2"), colnames(p$X))))
}

gee_case <- function(name, data, formula, correlation, ..., cluster = "id") {
  o <- list(cluster = cluster, correlation = correlation, ...)
  d <- read.csv(paste0("data/", data, ".csv"))
  d <- d[order(d[[cluster]], if (is.null(o$order)) seq_len(nrow(d)) else d[[o$order]]), ]
  p <- prepare(d, formula, o)
  wave <- if (is.null(o$order)) ave(p$id, p$id, FUN = seq_along) else d[[o$order]]
  # Unlike geeglm, geese.fit takes the times as they are, and not their ranks.
  fit <- geese.fit(p$X, p$y, p$id, offset = p$offset, weights = p$w, waves = wave,
                   family = binomial(), corstr = correlation, control = geese.control(epsilon = 1e-12, maxit = 500))
  stopifnot(fit$error == 0)
  mu <- plogis(drop(p$X %*% fit$beta) + p$offset)
  members <- split(seq_along(mu), p$id)
  V <- lapply(members, function(i) {
    lags <- if (correlation == "ar1") abs(outer(wave[i], wave[i], "-")) else 1 - diag(length(i))
    unname(fit$alpha)^lags * tcrossprod(sqrt(mu[i] * (1 - mu[i]) / p$w[i]))
  })
  D <- p$X * mu * (1 - mu)
  # geepack divides its scale by the sum of the weights, and not by the number of rows.
  scale <- unname(fit$gamma) * mean(p$w)
  working <- structure(list(coef = setNames(fit$beta, colnames(D)), D = D, e = p$y - mu, V = V,
                            bread = fit$vbeta.naiv / fit$gamma), class = "working")
  sandwich <- function(type) clubSandwich:::vcov_CR(working, p$id, type, inverse_var = TRUE)
  stopifnot(abs(diag(sandwich("CR0")) / diag(fit$vbeta) - 1) < 1e-8)
  write_case(name, "gee", data, formula, o, list(
    nobs = length(mu), n_clusters = length(members), coef = named(fit$beta, colnames(D)),
    se = named(sqrt(diag(fit$vbeta)), colnames(D)), se_model = named(sqrt(diag(working$bread) * scale), colnames(D)),
    correlation = unname(fit$alpha), scale = scale, cr2 = cr2(working, sandwich("CR2"), colnames(D))))
}

f <- "y ~ kind + arm + x"
counts <- "k ~ kind + arm + x"
glm_case("sites_cr2", "sites", f)
glm_case("sites_cr2_weights_offset", "sites", f, weights = "w", offset = "off")
glm_case("sites_cr2_trials", "sites", counts, trials = "m")
glm_case("sites_cr2_trials_weights", "sites", counts, trials = "m", weights = "w")
glm_case("sites_cr2_own_levels", "sites", "k ~ kind + id + x", trials = "m")
glm_case("visits_cr2", "visits", f)
glm_case("cbpp_cr2", "cbpp", "incidence ~ period", trials = "size", cluster = "herd")
for (data in c("visits", "sites")) {
  gee_case(paste0(data, "_exchangeable"), data, f, "exchangeable")
  gee_case(paste0(data, "_ar1"), data, f, "ar1", order = "t")
}
gee_case("visits_exchangeable_trials", "visits", counts, "exchangeable", trials = "m", offset = "off")
gee_case("visits_exchangeable_weights", "visits", f, "exchangeable", weights = "w")
gee_case("visits_ar1_trials_weights", "visits", counts, "ar1", order = "t", trials = "m", weights = "w")
gee_case("visits_ar1_offset", "visits", f, "ar1", order = "t", offset = "off")
gee_case("visits_ar1_row_order", "visits", f, "ar1")
gee_case("visits_ar1_negative", "visits", "flip ~ kind + arm + x", "ar1", order = "t")
gee_case("sites_ar1_own_levels", "sites", paste(f, "+ solo"), "ar1", order = "t")
gee_case("cbpp_ar1", "cbpp", "incidence ~ period", "ar1", order = "period", trials = "size", cluster = "herd")
