"""Keeps what a confined command writes into a Git repository from running outside the sandbox."""
