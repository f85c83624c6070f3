"""Fit and predict on data that is not in memory: streamed files, and Dask collections."""
