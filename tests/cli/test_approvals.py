"""`hermes approvals allow` saves a pattern in the spelling that the gateway looks for."""


async def test_a_host_is_saved_in_its_one_spelling(gateway):
    written = ("PyPI.org.", "https://example.com/a?b", "example.net:443", "nas:8080", "[::1]:81")
    assert (await gateway.cli("approvals", "allow", *(f"host:{each}" for each in written))).code == 0
    saved = ("pypi.org", "example.com", "example.net", "nas:8080", "[::1]:81")
    listed = await gateway.cli("approvals", "list")
    assert set(listed.out.split()) == {f"host:{each}" for each in saved}


async def test_a_pattern_that_could_never_apply_is_refused_with_the_others(gateway):
    for pattern in ("host:*.example.com", "host:nas:http", "write:"):
        assert (await gateway.cli("approvals", "allow", "make", pattern)).code == 2
    assert "no standing approvals" in (await gateway.cli("approvals", "list")).out


async def test_a_link_is_pointed_out_and_not_followed(gateway, tmp_path):
    (link := tmp_path / "link").symlink_to(tmp_path / "real")
    done = await gateway.cli("approvals", "allow", f"read:{link}")
    assert done.out.strip() == f"Allowed: read:{link}" and f"leads to {tmp_path}/real" in done.err
