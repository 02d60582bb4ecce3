"""Fitting tool schemas to a model server, and reading the calls that its model makes."""
