"""Hides PyTorch from the tests' processes, as most users lack it.

The product never needs it, but spaCy and tensorboardX spend seconds importing it if they can.
"""

raise ImportError("PyTorch is only for the tests that use it as an oracle.")
