from hermes_gateway.system import no_links
from hermes_gateway.tools.sandbox.git.disk import Reader


def test_a_config_that_git_replaces_during_a_sweep_is_read_whole(tmp_path, monkeypatch):
    config, open_path = tmp_path / "config", no_links.open_path
    config.write_text("[core]\n")
    longer = "[core]\n[user]\nname = Bo\n"

    def replace_and_open(path):
        (tmp_path / "config.lock").write_text(longer)
        (tmp_path / "config.lock").replace(config)
        return open_path(path)

    monkeypatch.setattr(no_links, "open_path", replace_and_open)
    reader = Reader()
    assert reader.text(str(config)) == longer
    assert not reader.is_current()
