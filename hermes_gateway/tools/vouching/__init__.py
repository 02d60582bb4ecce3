"""Which URLs and chats a tool may reach unasked: those that somebody other than the model wrote."""
