"""Reads a file that is one text, in any of its formats, as a `Document`."""
