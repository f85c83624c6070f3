"""Rendering: text, tables for papers, plots and the report."""
