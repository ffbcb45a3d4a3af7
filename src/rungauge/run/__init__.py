"""The stored format: how a run is written and read. docs/run-format.md describes it."""
