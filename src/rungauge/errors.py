"""The one error that users are meant to read."""


class RungaugeError(Exception):
    """Says what is wrong, with which value, and how to fix it."""
