"""Scoring outside Python: one translation of a model, which SQL and ONNX each write out."""
