"""A fitted model as data: what it predicts with, what is known about it, and its file."""
