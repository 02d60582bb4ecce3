"""The top-level modules that extensions written for hermes-agent import, as thin views of our own parts.

They lie in `modules/`, which is put on the import path at run time, so installing this package
never adds a top-level `gateway` or `tools` to anyone's environment.
"""
