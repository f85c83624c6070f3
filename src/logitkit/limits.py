"""Sizes past which a request is refused, or handled another way. The manual lists them."""

# A matrix with a row and a column per coefficient takes 200 MB at this size.
DENSE_COEFFICIENTS = 5_000
COEFFICIENTS = 100_000_000
# CR2 errors hold two such matrices for each cluster: 800 MB at this many clusters times entries.
CR2_NUMBERS = 50_000_000
# Odds ratios for one variable in `subgroups`. Each is a dense column, and a line of a plot.
SUBGROUPS = 200
# Crossed random effects, besides those of the largest factor, are factorised as one such matrix.
CROSSED_EFFECTS = 5_000
# Coefficients that vary by one grouping. Their covariance has half the square as parameters.
RANDOM_COLUMNS = 20
GROUPINGS = 20
QUADRATURE_POINTS = 201
CLASSES = 1_000
CRUDE_FITS = 1_000
SEGMENTS = 5_000
IMPUTATIONS = 10_000  # and the iterations of each
# Each step of imputation takes the square of its model's columns, for each level of a category.
IMPUTATION_COLUMNS, IMPUTED_LEVELS = 2_000, 100
SCORECARD_TERMS = 250
WORKBOOK_FORMULAS = 500_000  # in the sheet that scores applicants
MODEL_FILE_BYTES = 2_000_000_000
# Squares of larger or smaller numbers leave the range of float64.
LARGEST_VALUE = 1e140
SMALLEST_SPREAD = 1e-140
