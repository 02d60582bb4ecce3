"""What a grant allows, in the words in which a question puts it."""

import os


def in_words(grant: str) -> str:
    """Return the end of a sentence that begins "This lets the agent"."""
    kind, _, subject = grant.partition(":")
    if kind == "write" and os.path.isdir(subject):
        return f"change and delete anything in {subject}, except protected files such as Git hooks"
    return {
        "write": f"write {subject}",
        "read": f"read {subject}",
        "host": f"connect to {subject}, and send it anything that it can read",
        "chat": f"send messages and files to {subject}",
        "env": f"pass the secret {subject} to commands",
        "remote": f"use the Git remote {subject} in the Git commands that you have allowed",
        "tool": f"call the tool {subject} with any arguments but URLs of its own making",
        "rule": f"do what the hook's rule {subject} asks about",
    }.get(kind, f"run commands that start with `{grant}`, with all of your rights")
