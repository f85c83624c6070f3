"""From what the user passed to a fitted model: observations, problem, estimate, result."""
