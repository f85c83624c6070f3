"""Choosing the strength of a penalty: paths and cross-validation."""
