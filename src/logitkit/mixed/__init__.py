"""The marginal likelihood of a binary model with normal random effects, and its maximum."""
