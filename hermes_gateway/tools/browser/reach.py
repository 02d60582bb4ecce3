"""Which hosts a window may reach. This is the rule on the ways out, as it applies to pages that run.

A page that knows nothing of the model's making has nothing to leak, so it loads from any public host.
Once a window holds such text, a page could pass it on, and the window's reach narrows:

- After typing, or a URL that the model made up, it reaches approved hosts and the site's *suppliers*. Those
  are the hosts from which the site loaded before it was told anything.
- After a script of the model's, it reaches only approved hosts, since a script could upload to a supplier.

Reach never widens again. A window is instead replaced by a new one, with a new proxy port, so that no timer,
worker or cached page of the old one can send anything later.
"""

from collections.abc import Collection, Iterable

from yarl import URL

from hermes_gateway.tools.browser.logins import Entry
from hermes_gateway.tools.policy.hosts import host_grant
from hermes_gateway.tools.sandbox.network.destination import Destination
from hermes_gateway.tools.vouching.visit import site_of

MAX_SITES = 256
MAX_SUPPLIERS = 200


class Reach:
    def __init__(self) -> None:
        #: The sites that may hold text of the model's making. While there is none, nothing is narrowed.
        self.told: set[str] = set()
        self.ran_script = False
        #: False under /yolo and the like.
        self.is_guarded = True
        self._suppliers: set[Destination] = set()
        self._grants: set[str] = set()

    @property
    def is_narrowed(self) -> bool:
        return self.is_guarded and bool(self.told)

    def set_grants(self, grants: Collection[str]) -> None:
        self._grants = set(grants)

    def approve(self, host: Destination) -> None:
        self._grants.add(host_grant(host.host, host.port))

    def narrow(self, site: str, suppliers: Iterable[Destination]) -> None:
        self.told.add(site)
        self._suppliers.update(suppliers)

    def may_open(self, host: Destination) -> bool:
        """Whether a tab may go there. A supplier is not enough: it could be a link's or an advert's host."""
        is_approved = host_grant(host.host, host.port) in self._grants
        return not self.is_narrowed or is_approved or site_at(host) in self.told

    def may_load_from(self, host: Destination) -> bool:
        return self.may_open(host) or (not self.ran_script and host in self._suppliers)

    def may_keep(self, entry: Entry) -> bool:
        """Whether a cookie or an origin's storage may outlast the window, and so be sent by a free one."""
        if not self.is_narrowed or entry.get("httpOnly"):
            return True
        domain = (entry.get("domain") or URL(entry["origin"]).raw_host or "").lstrip(".").removeprefix("www.")
        hosts = (f".{site.partition(':')[0]}" for site in self.told)
        return not self.ran_script and any(host.endswith(f".{domain}") for host in hosts)

    def seems_own(self, host: Destination) -> bool:
        """Whether a host is named like one of the sites, as its API is. This only earns it a question."""
        domain = host.host.split(".")[-2:]
        return not host.is_address and any(
            site.partition(":")[0].split(".")[-2:] == domain for site in self.told
        )


class Suppliers:
    """What each conversation has seen sites load from, while they had been told nothing."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], set[Destination]] = {}

    def of(self, session_id: str, site: str) -> set[Destination] | None:
        return self._known.get((session_id, site))

    def add(self, session_id: str, site: str, hosts: Iterable[Destination]) -> None:
        self._known[session_id, site] = known = self._known.pop((session_id, site), set())
        known.update(list(set(hosts) - known)[: MAX_SUPPLIERS - len(known)])
        if len(self._known) > MAX_SITES:
            del self._known[next(iter(self._known))]


def site_at(host: Destination) -> str:
    return site_of(URL(f"http://{host}/"))
