# Regenerates cases/*.json from data/*.csv.  Usage: Rscript make.R [case names]
# Each fit is checked against a second
# computation, and the script stops if the two disagree.

script <- sub("^--file=", "", grep("^--file=", commandArgs(), value = TRUE))
if (length(script)) setwd(dirname(script))
wanted <- commandArgs(trailingOnly = TRUE)
invisible(Sys.setlocale("LC_COLLATE", "C")) # sort labels as Python does

# ---- Design matrices with formulaic's column names -------------------------

contr.bracket <- function(n, ...) {
  m <- contr.treatment(n)
  colnames(m) <- sprintf("[T.%s]", colnames(m))
  m
}
options(contrasts = c("contr.bracket", "contr.bracket"), warn = 1)
C <- function(x) factor(x)
py <- function(x) gsub("^", " ** ", sub("(Intercept)", "Intercept", x, fixed = TRUE), fixed = TRUE)

prepare <- function(data, formula, opt) {
  all <- read.csv(file.path("data", paste0(data, ".csv")), na.strings = "", stringsAsFactors = TRUE)
  f <- as.formula(formula, env = globalenv())
  row <- which(complete.cases(all[c(all.vars(f), unlist(opt[c("trials", "cluster", "order")]))]))
  d <- droplevels(all[row, ])
  X <- model.matrix(lme4::nobars(f), d)
  colnames(X) <- py(colnames(X))
  y <- d[[all.vars(f)[1]]]
  grouped <- !is.null(opt$trials)
  list(all = all, d = d, f = f, X = X, row = row - 1L, opt = opt,
       y = if (grouped) y else as.integer(factor(y)) - 1, m = if (grouped) d[[opt$trials]] else rep(1, nrow(d)))
}

named <- function(x, names) setNames(as.list(unname(x)), names)
softplus <- function(x) pmax(x, 0) + log1p(exp(-abs(x)))
from <- function(package) paste(package, packageDescription(package)$Version)

# ---- Random effects ---------------------------------------------------------

# Gradient and Hessian at x by central differences along the columns of S, extrapolated once.
derivatives <- function(f, x, S) {
  f0 <- f(x)
  k <- ncol(S)
  at <- function(h) {
    up <- apply(h * S, 2, function(s) f(x + s))
    down <- apply(h * S, 2, function(s) f(x - s))
    H <- diag(up + down - 2 * f0, k)
    for (i in seq_len(k)) for (j in seq_len(i - 1)) {
      s <- h * (S[, i] + S[, j])
      H[i, j] <- H[j, i] <- (f(x + s) + f(x - s) - 2 * f0 - H[i, i] - H[j, j]) / 2
    }
    list(g = (up - down) / (2 * h), H = H / h^2)
  }
  a <- at(0.1)
  b <- at(0.2)
  V <- solve((4 * a$H - b$H) / 3)
  list(cov = S %*% V %*% t(S), step = -drop(S %*% V %*% (4 * a$g - b$g)) / 3)
}

# One random intercept, x = c(sd, coefficients): adaptive quadrature and the plain integral.
one_intercept <- function(p, group) {
  g <- as.integer(group)
  constant <- sum(lchoose(p$m, p$y))
  joint <- function(x, u) { # log density of each group's data and standardised effect
    eta <- drop(p$X %*% x[-1]) + x[1] * u[g]
    drop(rowsum(p$y * eta - p$m * softplus(eta), g)) + dnorm(u, log = TRUE)
  }
  mode <- function(x) {
    u <- numeric(max(g))
    for (i in 1:200) {
      eta <- drop(p$X %*% x[-1]) + x[1] * u[g]
      h <- 1 + x[1]^2 * drop(rowsum(p$m * dlogis(eta), g))
      step <- (x[1] * drop(rowsum(p$y - p$m * plogis(eta), g)) - u) / h
      if (max(abs(step)) < 1e-13) return(list(u = u, s = 1 / sqrt(h), fitted = plogis(eta)))
      u <- u + step / pmax(1, abs(x[1] * step))
    }
    stop("no convergence")
  }
  adaptive <- function(x, points) {
    J <- matrix(0, points, points)
    J[row(J) == col(J) + 1] <- sqrt(seq_len(points - 1))
    rule <- eigen(J + t(J), symmetric = TRUE) # Golub and Welsch, for the normal density
    at <- mode(x)
    top <- joint(x, at$u)
    terms <- sapply(rule$values, function(z) exp(joint(x, at$u + at$s * z) - top) / dnorm(z))
    constant + sum(top + log(at$s * drop(terms %*% rule$vectors[1, ]^2)))
  }
  integral <- function(x) {
    fixed <- drop(p$X %*% x[-1])
    at <- mode(x)
    top <- joint(x, at$u)
    constant + sum(top) + sum(sapply(seq_along(top), function(k) {
      i <- which(g == k)
      f <- function(z) {
        u <- at$u[k] + at$s[k] * z
        eta <- outer(fixed[i], x[1] * u, "+")
        at$s[k] * exp(colSums(p$y[i] * eta - p$m[i] * softplus(eta)) + dnorm(u, log = TRUE) - top[k])
      }
      log(integrate(f, -Inf, Inf, rel.tol = 1e-11)$value)
    }))
  }
  list(mode = mode, adaptive = adaptive, integral = integral)
}

mixed <- function(p) {
  points <- p$opt$quadrature
  d <- p$d
  for (v in unlist(lapply(lme4::findbars(p$f), function(bar) all.vars(bar[[3]])))) d[[v]] <- factor(d[[v]])
  d$.s <- p$y
  d$.f <- p$m - p$y
  f <- p$f
  f[[2]] <- quote(cbind(.s, .f))
  control <- function(optimizer, ...) lme4::glmerControl(
    optimizer, tolPwrss = 1e-13, calc.derivs = FALSE, check.conv.singular = "ignore", optCtrl = list(...))
  glmer <- function(...) lme4::glmer(f, d, binomial, nAGQ = points, ...)
  estimates <- function(fit) list(theta = lme4::getME(fit, "theta"), fixef = lme4::fixef(fit))
  fit <- glmer(control = control("bobyqa", rhoend = 1e-5, maxfun = 1e5))
  fit <- glmer(start = estimates(fit), control = control("bobyqa", rhobeg = 1e-3, rhoend = 1e-8, maxfun = 1e5))
  deviance <- glmer(start = estimates(fit), control = control("bobyqa"), devFunOnly = TRUE)

  # lme4 differences the Hessian with a fixed step; steps on the scale of the errors keep more digits.
  x <- unname(unlist(estimates(fit)))
  theta <- seq_along(estimates(fit)$theta)
  S <- as.matrix(Matrix::bdiag(diag(0.1, length(theta)), t(chol(as.matrix(vcov(fit, use.hessian = FALSE))))))
  joint <- derivatives(function(x) deviance(x) / 2, x, S)
  stopifnot(max(abs(joint$step) / sqrt(diag(joint$cov))) < 1e-3)
  # With more than one point lme4 leaves out the saturated model's log-likelihood.
  loglik <- as.numeric(logLik(fit)) + if (points > 1) sum(dbinom(p$y, p$m, p$y / p$m, log = TRUE)) else 0

  groups <- lme4::getME(fit, "flist")
  first <- lapply(groups, function(g) head(unique(as.character(g)), 5))
  i <- round(seq(1, nrow(d), length.out = 5))
  report <- function(b, se, loglik, vc, modes, fitted) {
    vc <- vc[names(groups)]
    corr <- lapply(Filter(function(v) nrow(v) == 2, vc), function(v) attr(v, "correlation")[2, 1])
    c(list(coef = named(b, colnames(p$X)), se = named(se, colnames(p$X)),
           sd = lapply(vc, function(v) named(sqrt(diag(v)), py(rownames(v))))),
      if (length(corr)) list(corr = corr),
      list(loglik = loglik, modes = Map(function(m, labels) {
        lapply(setNames(nm = labels), function(l) named(unlist(m[l, ]), py(colnames(m))))
      }, modes[names(groups)], first), fitted = unname(fitted[i])))
  }
  out <- report(x[-theta], sqrt(diag(joint$cov))[-theta], loglik, unclass(lme4::VarCorr(fit)),
                unclass(lme4::ranef(fit, condVar = FALSE)), fitted(fit))

  if (length(theta) == 1) {
    own <- one_intercept(p, groups[[1]])
    stopifnot(abs(own$adaptive(x, points) - loglik) < 1e-5)
    integral <- own$integral(x)
    stopifnot(abs(own$adaptive(x, 100) - integral) < 1e-4)
  }
  if (points == 1) {
    checker <- from("glmmTMB")
    tmb <- glmmTMB::glmmTMB(f, d, binomial, control = glmmTMB::glmmTMBControl(
      optCtrl = list(iter.max = 1000, eval.max = 1000, rel.tol = 1e-12, sing.tol = 1e-14), conv_check = "skip"))
    other <- report(glmmTMB::fixef(tmb)$cond, sqrt(diag(vcov(tmb)$cond)), -tmb$fit$objective, glmmTMB::VarCorr(tmb)$cond,
                    glmmTMB::ranef(tmb, condVar = FALSE)$cond, fitted(tmb))
  } else {
    checker <- "the quadrature in make.R"
    z <- x
    for (pass in 1:2) {
      second <- derivatives(function(x) -own$adaptive(x, points), z, S / 2)
      z <- z + second$step
    }
    at <- own$mode(z)
    one <- function(value) setNames(list(value), names(groups))
    other <- report(z[-1], sqrt(diag(second$cov))[-1], own$adaptive(z, points),
                    one(matrix(z[1]^2, dimnames = list("Intercept", NULL))),
                    one(data.frame(Intercept = z[1] * at$u, row.names = levels(groups[[1]]))), at$fitted)
  }
  gap <- Map(function(a, b, key) max(abs(unlist(a) - unlist(b)) / if (key == "se") unlist(a) else 1), out, other, names(out))
  stopifnot(unlist(gap) < 1e-3)
  least <- c(coef = 1e-4, se = 1e-4, sd = 1e-4, corr = 1e-4, loglik = 1e-5, modes = 1e-4, fitted = 1e-4)
  singular <- lme4::isSingular(fit)
  if (singular) least["sd"] <- 1e-3
  tolerance <- Map(function(gap, key) {
    size <- max(least[[key]], 10^ceiling(log10(5 * gap)))
    if (key == "se") list(rtol = size, atol = 0) else list(rtol = 0, atol = size)
  }, gap, names(gap))
  out <- c(list(nobs = nrow(d), n_groups = lapply(groups, nlevels), singular = singular), out, list(rows = p$row[i]))
  if (length(theta) == 1) {
    out$loglik_integral <- integral
    tolerance$loglik_integral <- list(rtol = 0, atol = 1e-3)
  }
  list(expected = out, tolerance = tolerance, check = list(against = checker, gap = lapply(gap, signif, 2)),
       source = sprintf("lme4::glmer(nAGQ = %d, tolPwrss = 1e-13, bobyqa, restarted); %s", points, from("lme4")))
}

# ---- Cases ------------------------------------------------------------------

case <- function(name, kind, data, formula, ..., test = NULL) {
  if (length(wanted) && !name %in% wanted) return(invisible())
  message(name)
  opt <- list(...)
  result <- do.call(kind, c(list(prepare(data, formula, opt)), test))
  record <- list(name = name, kind = kind, data = data, formula = formula, options = opt,
                 source = result$source, tolerance = result$tolerance, expected = result$expected)
  record$check <- result$check
  json <- jsonlite::toJSON(record, auto_unbox = TRUE, digits = I(15), na = "null", pretty = TRUE)
  writeLines(json, file.path("cases", paste0(name, ".json")))
}
dir.create("cases", showWarnings = FALSE)

nails <- "outcome ~ treatment * month + (1 | ID)"
herds <- "incidence ~ C(period) + (1 | herd)"
case("toenail_laplace", "mixed", "toenail", nails, quadrature = 1)
case("toenail_quadrature", "mixed", "toenail", nails, quadrature = 25)
case("cbpp_trials_laplace", "mixed", "cbpp", herds, quadrature = 1, trials = "size")
case("cbpp_trials_quadrature", "mixed", "cbpp", herds, quadrature = 25, trials = "size")
case("infert_boundary", "mixed", "infert", "case ~ spontaneous + induced + (1 | stratum)", quadrature = 1)
case("contraception_slope", "mixed", "contraception", "use ~ age + livch + urban + (urban | district)", quadrature = 1)
case("guimmun_nested", "mixed", "guimmun", "immun ~ kid2p + momWork + rural + pcInd81 + (1 | comm/mom)", quadrature = 1)
case("verbagg_crossed", "mixed", "verbagg", "r2 ~ Anger + Gender + btype + situ + (1 | id) + (1 | item)", quadrature = 1)
