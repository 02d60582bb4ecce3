"""The `hermes` command. Each subcommand is a module, which is imported only when that subcommand runs.

A command's docstring is its `--help` text. Tab completion imports the module of every command that it
offers, so those that need the whole gateway import it inside their functions.
"""
