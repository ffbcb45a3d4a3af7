"""Python stacks, read from outside the process and without stopping it."""
