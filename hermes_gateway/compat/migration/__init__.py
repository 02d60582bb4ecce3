"""Taking over a home folder that hermes-agent wrote."""
