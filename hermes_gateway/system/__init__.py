"""Child processes, pipes, the network, tasks and back-off. Nothing here knows about chats or agents."""
