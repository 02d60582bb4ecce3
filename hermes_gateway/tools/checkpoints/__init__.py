"""Checkpoints: copies of a folder from before a turn changed it, which /rollback restores.

This code runs outside the sandbox, on files that the model wrote and may still be changing. So it reaches
every file through the descriptor of its folder and follows no link. Git cannot work that way, and is not
used to store anything.
"""
