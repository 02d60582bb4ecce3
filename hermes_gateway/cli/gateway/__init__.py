"""`hermes gateway` and its subcommands."""
