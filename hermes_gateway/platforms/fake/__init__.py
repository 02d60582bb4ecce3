"""A platform that needs no account, for trying the gateway out."""
