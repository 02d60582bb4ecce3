"""The only place where the gateway's parts are wired together, started and stopped.

`gateway.py` joins three groups of parts, each of which is built on those before it:

- `core.py` has the database, the extensions and the agent. Commands such as `hermes chat` use it alone.
- `chat.py` has a message's way from a platform to the agent and back.
- `service.py` has what the operator uses: status, reloading and the control socket.

`lifecycle.py` starts and stops them in order. `on_demand/` has the features that are loaded only if used.
"""
