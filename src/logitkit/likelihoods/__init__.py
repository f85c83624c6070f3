"""The loss, gradient and curvature of one block of rows, for each family of model."""
