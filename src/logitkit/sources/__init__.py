"""Where blocks of rows come from. A source's one job is to reduce a function over its blocks."""
