"""Wiring of the optional features, which are imported only once a home folder uses them.

Each module has a small class that the other parts can always call. It does nothing until its feature is
needed, and then imports and builds it. That keeps the start fast and an idle gateway small.
"""
