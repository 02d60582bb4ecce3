"""`hermes chat`: talking to the agent in a terminal."""
