"""The XML parts of a Word file. Its pictures are never unpacked."""

import posixpath
import zipfile
from collections.abc import Iterator
from typing import Any

import lxml.etree

NAMESPACES = {
    "w": "http://schemas.openxmlformats.org/wordprocessingml/2006/main",
    "m": "http://schemas.openxmlformats.org/officeDocument/2006/math",
    "r": "http://schemas.openxmlformats.org/officeDocument/2006/relationships",
    "mc": "http://schemas.openxmlformats.org/markup-compatibility/2006",
}
#: An entity could name a file of this machine.
_OPTIONS = {"resolve_entities": False, "remove_comments": True, "remove_pis": True}


def qualified(name: str) -> str:
    """Return a name such as `w:p` as lxml writes it."""
    prefix, _, rest = name.partition(":")
    return f"{{{NAMESPACES[prefix]}}}{rest}"


class Part:
    """One file in the archive. With no name, it stands for the archive itself."""

    def __init__(self, archive: zipfile.ZipFile, name: str = "") -> None:
        self._archive, self._name = archive, name
        self._folder, base = posixpath.split(name)
        listing = posixpath.join(self._folder, "_rels", f"{base}.rels")
        self._relations = list(self._parse(listing)) if listing in archive.NameToInfo else []
        self.links: dict[str, str] = {each.get("Id"): each.get("Target", "") for each in self._relations}

    def related(self, kind: str) -> Iterator["Part"]:
        for each in self._relations:
            if each.get("Type") == f"{NAMESPACES['r']}/{kind}":
                name = posixpath.normpath(posixpath.join("/", self._folder, each.get("Target"))).lstrip("/")
                if name in self._archive.NameToInfo:
                    yield Part(self._archive, name)

    def root(self) -> Any:
        return self._parse(self._name)

    def outermost(self, *tags: str) -> Iterator[Any]:
        """Yield the elements with these tags that lie in no other, and forget each afterwards.

        The whole tree of a long document would take over ten times the size of its XML.
        """
        for _, element in lxml.etree.iterparse(self._archive.open(self._name), tag=tags, **_OPTIONS):
            if next(element.iterancestors(*tags), None) is None:
                yield element
                element.clear()

    def _parse(self, name: str) -> Any:
        return lxml.etree.parse(self._archive.open(name), lxml.etree.XMLParser(**_OPTIONS)).getroot()
