"""Vectors for texts, from a server or from a local model."""
