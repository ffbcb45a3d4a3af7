"""What the samples of a benchmark run say."""
