"""What runs in a measured process, which needs only Python 3.10 and PyTorch.

These files travel on the command line into containers that lack rungauge, and load there under
another name. So their imports of ours are relative, and reach only `machine`.
"""
