"""Linear algebra on one block of rows, however its columns are stored."""
