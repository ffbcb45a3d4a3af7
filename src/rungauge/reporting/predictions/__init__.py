"""Predicted runs as tables and charts."""
