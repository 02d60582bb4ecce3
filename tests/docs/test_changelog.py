import re

from hermes_gateway import __version__
from tests.docs.manual import ROOT


def test_the_changelog_begins_with_this_version():
    """pip installs nothing over the same version, so changes that are worth a line need a new one."""
    headings = re.findall(r"(?m)^## (\S+)", (ROOT / "CHANGELOG.md").read_text())
    assert headings[0] == __version__
    versions = [tuple(map(int, heading.split("."))) for heading in headings]
    assert versions == sorted(set(versions), reverse=True)
