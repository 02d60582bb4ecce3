"""Commands that read, back up and repair what the gateway has stored."""
