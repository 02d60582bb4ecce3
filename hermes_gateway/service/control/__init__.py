"""The control socket, through which commands talk to a running gateway."""
