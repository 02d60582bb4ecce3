"""The way in: storing a message, deciding whether it is served, and handing it to its session."""
