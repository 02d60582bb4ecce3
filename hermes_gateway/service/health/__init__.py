"""Finding out and reporting whether the gateway works."""
