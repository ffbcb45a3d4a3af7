"""Predicts how a job would run on a cluster, by simulating its compute and its traffic."""
