"""Context engines, which keep a conversation's history small enough for its model."""
