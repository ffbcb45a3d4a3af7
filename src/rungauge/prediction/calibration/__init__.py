"""Fits a cluster's efficiencies and latencies to measured collectives."""
