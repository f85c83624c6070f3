"""From the arguments of `fit` to a `Problem`: rows, classes and columns as the solver takes them."""
