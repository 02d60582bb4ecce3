"""The gateway's log, and the places that it is written to."""
