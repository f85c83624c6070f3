"""Sizes beyond which a formula is refused, before it can exhaust time or memory."""

MAX_FORMULA_LENGTH = 500_000
MAX_NESTING = 30
MAX_EXPRESSION_DEPTH = 100  # A sum inside I() is one deeper for each of its parts.
MAX_TRANSFORM_NESTING = 4  # Each one costs further reads of the data.
MAX_TRANSFORMS = 5_000

MAX_TERMS = 50_000
MAX_INTERACTION_ORDER = 20
MAX_EXPANSION_STEPS = 500_000
MAX_SUBSPACES = 100_000  # A term of k categories has 2**k, each compared with earlier terms.

MAX_POLYNOMIAL_DEGREE = 15
MAX_SPLINE_DEGREE = 7
MAX_SPLINE_COLUMNS = 100

MAX_COLUMNS = 2_000_000
MAX_COMPUTED_COLUMNS = 50_000  # Unlike a level, each of these takes a number for every row.
MAX_NAME_CHARACTERS = 500_000_000

# A cross of categories with more cells than this gets columns only for the cells that occur.
MAX_FULL_CROSS = 10_000

# A category with at least this many levels, and this many levels per row, identifies rows.
IDENTIFIER_LEVELS = 200
IDENTIFIER_SHARE = 0.9
