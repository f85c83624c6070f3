"""From the arguments of `fit` to a `Problem`: rows, classes and columns for the solver."""
