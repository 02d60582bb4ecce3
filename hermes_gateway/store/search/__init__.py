"""Full-text search over stored conversations and memory."""
