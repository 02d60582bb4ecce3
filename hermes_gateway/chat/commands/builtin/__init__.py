"""The built-in slash commands, in one module for each subject. `app/commands.py` registers them."""
