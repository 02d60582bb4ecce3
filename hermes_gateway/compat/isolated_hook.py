"""The entry point of an isolated hook's process. It joins the hook's runtime with the host imports."""

from hermes_gateway.compat.host_api.installed import install_isolated
from hermes_gateway.extensions.runtime import isolation_child


def main() -> None:
    isolation_child.serve(install_isolated)
