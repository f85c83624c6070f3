"""Logistic regression that is right or says why not."""

__version__ = "0.1.0"
