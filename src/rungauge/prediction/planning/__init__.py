"""Plans the training of a large model before it runs."""
