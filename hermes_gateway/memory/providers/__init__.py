"""The places where long-term memory can be stored."""
