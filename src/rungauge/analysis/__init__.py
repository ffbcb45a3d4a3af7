"""Functions from a run to typed values. They never print or draw."""
