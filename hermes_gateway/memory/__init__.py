"""What the agent remembers between conversations: notes in files, and an archive that a provider holds."""
