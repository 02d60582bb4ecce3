"""The providers that can hold the archive or follow conversations, built in or from plugins."""
