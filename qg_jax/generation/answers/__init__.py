"""Chooses what is worth asking about in a parsed text."""
