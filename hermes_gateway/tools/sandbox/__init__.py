"""Confining the commands of the model, with bubblewrap and seccomp."""
