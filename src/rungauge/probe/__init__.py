"""What is loaded into the target: the standard library and C only, for Python 3.10 and newer.

The target imports this folder as `_rungauge_probe`, so its imports are relative.
"""
