"""Session keys, and read access to sessions."""

from hermes_gateway.compat.host_api.runner_view import SessionStore
from hermes_gateway.compat.host_api.shapes import SessionSource, build_session_key

__all__ = ["SessionSource", "SessionStore", "build_session_key"]
