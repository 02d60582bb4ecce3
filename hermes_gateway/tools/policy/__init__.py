"""Which shell commands run unasked. It is a policy, not a sandbox: see docs/reference/approvals.md."""
