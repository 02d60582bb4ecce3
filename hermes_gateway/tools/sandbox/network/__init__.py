"""The network of confined commands: a namespace for each conversation, whose only way out is a proxy."""
