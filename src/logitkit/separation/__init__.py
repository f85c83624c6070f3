"""Whether the likelihood has a maximum and, if it has none, what the fit tends to."""
