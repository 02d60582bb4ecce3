"""The other ways in which hermes-agent lets a setting be written."""
