"""Hides PyTorch from the tests' processes, as most users lack it.

The product never needs it, but libraries spend seconds importing it if they can find it.
"""

import sys
from importlib.machinery import PathFinder


class Finder(PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name == "torch" else super().find_spec(name, path, target)


sys.meta_path[sys.meta_path.index(PathFinder)] = Finder
