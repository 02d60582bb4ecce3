"""Speech out and in: services, local programs, and the audio formats between them."""
