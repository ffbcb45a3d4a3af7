"""Benchmark runs as tables and charts."""
