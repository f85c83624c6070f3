"""Speed and memory of logitkit against its peers. `docs/benchmarks.md` explains the method."""
