"""Importing aiohttp without parsing the CA certificates twice. Each time takes about 15 ms."""

import importlib
import ssl


def import_aiohttp() -> None:
    """Import aiohttp. Call it after .env is applied, which may name other certificates.

    At import it makes two TLS contexts, and loads the certificates into both. One of them verifies nothing,
    so it has no use for them.
    """
    load = ssl.SSLContext.set_default_verify_paths

    def load_if_verifying(context: ssl.SSLContext) -> None:
        if context.verify_mode != ssl.CERT_NONE:
            load(context)

    ssl.SSLContext.set_default_verify_paths = load_if_verifying  # type: ignore[method-assign,assignment]
    try:
        importlib.import_module("aiohttp")
    finally:
        ssl.SSLContext.set_default_verify_paths = load  # type: ignore[method-assign]
