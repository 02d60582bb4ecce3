"""One client for each model API, and the streaming code that they share."""
