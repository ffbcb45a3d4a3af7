"""Measures devices, environments and commands."""
