"""`hermes hooks` and its subcommands."""
