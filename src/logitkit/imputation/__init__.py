"""Multiple imputation by chained equations: from rows with gaps to several completed tables."""
