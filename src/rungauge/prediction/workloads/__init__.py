"""The sorts of job that can be predicted, each read from its own files."""
