"""One loader for each kind of extension. Each turns files or settings into subscriptions."""
