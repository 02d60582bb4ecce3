import asyncio
import ssl

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer


@pytest.mark.slow
@pytest.mark.parametrize("is_trusted", [False, True])
async def test_a_server_is_trusted_only_if_the_certificates_that_env_names_include_it(gateway, is_trusted):
    options = "-x509 -newkey ed25519 -nodes -subj /CN=own -addext subjectAltName=IP:127.0.0.1"
    arguments = f"req {options} -keyout own.key -out own.pem".split()
    making = await asyncio.create_subprocess_exec("openssl", *arguments, cwd=gateway.folder)
    assert await making.wait() == 0
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(gateway.folder / "own.pem", gateway.folder / "own.key")

    async def answer(_):
        return web.json_response({"choices": [{"message": {"content": "Trusted."}}]})

    app = web.Application()
    app.router.add_post("/chat/completions", answer)
    server = TestServer(app)
    await server.start_server(ssl=tls)
    try:
        model = {"default": "any", "base_url": str(server.make_url("/"))}
        gateway.configure(model=model, agent={"api_max_retries": 0})
        if is_trusted:
            gateway.set_env(SSL_CERT_FILE=str(gateway.folder / "own.pem"))
        await gateway.start()
        assert ("Trusted." if is_trusted else "Cert") in await gateway.say("hello")
    finally:
        await server.close()
