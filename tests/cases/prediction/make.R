# Writes expected.json, from the data in ../reference/data (credited there). Run it in this folder.
suppressMessages({library(rms); library(sandwich); library(jsonlite)})
pima <- read.csv("../reference/data/pima.csv")
pima$y <- as.integer(pima$type == "Yes")
train <- pima[1:120, ]
test <- pima[121:300, ]
p <- predict(glm(y ~ glu + ped + age, binomial, train, epsilon = 1e-14), test, type = "response")
y <- test$y
lp <- qlogis(p)
slope <- glm(y ~ lp, binomial, epsilon = 1e-14)
level <- glm(y ~ offset(lp), binomial, epsilon = 1e-14)
clustered <- function(fit, k) {
  se <- sqrt(vcovCL(fit, cluster = test$npreg, type = "HC0")[k, k])
  unname(coef(fit)[k] + qnorm(c(0.025, 0.975)) * se)
}
wilson <- function(hit) prop.test(sum(hit), length(hit), correct = FALSE)$conf.int[1:2]

birthwt <- read.csv("../reference/data/birthwt.csv")
birthwt$race <- factor(birthwt$race)
set.seed(1)
fit <- lrm(low ~ age + lwt + race + smoke + ht + ui + ptl + ftv, birthwt, x = TRUE, y = TRUE)
curve <- calibrate(fit, B = 2000)

write_json(list(
  val_prob = c(as.list(val.prob(p, y, pl = FALSE)[c("Slope", "Brier")]),
               Dxy = somers2(p, y)[["Dxy"]]),  # that of val.prob rounds the probabilities
  lowess = lowess(p, y, iter = 0, delta = 0),
  calibration_slope_ci = unname(confint.default(slope)[2, ]),
  calibration_intercept_ci = unname(confint.default(level)[1, ]),
  sensitivity_ci = wilson(p[y == 1] >= 0.3),
  specificity_ci = wilson(p[y == 0] < 0.3),
  clustered = list(calibration_slope_ci = clustered(slope, 2),
                   calibration_intercept_ci = clustered(level, 1)),
  calibrate = list(predicted = unname(curve[, "predy"]), apparent = unname(curve[, "calibrated.orig"]),
                   validated = unname(curve[, "calibrated.corrected"])),
  made_with = paste("R", getRversion(), "and rms", packageVersion("rms"))
), "expected.json", digits = 12, auto_unbox = TRUE)
