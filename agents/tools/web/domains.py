"""Which domains a run's web tools may reach, by its `[web]` lists and the project's deny rules."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from yarl import URL

from ....protocol.turns import Access
from ....sandbox.files.deny_rules import denied_domains


class DomainLists(NamedTuple):
    """Each domain stands for its subdomains too. All are in lower-case ASCII."""

    allowed: tuple[str, ...]
    """If empty, all are."""
    denied: tuple[str, ...]

    @staticmethod
    def of(access: Access) -> "DomainLists":
        denied = (*access.web.deny_domains, *denied_domains(access.deny))
        return DomainLists.named(access.web.allow_domains, denied)

    @staticmethod
    def named(allowed: Iterable[str], denied: Iterable[str]) -> "DomainLists":
        return DomainLists(tuple(map(_domain, allowed)), tuple(map(_domain, denied)))

    def why_closed(self, url: str) -> str | None:
        """Why the URL may not be fetched, or None. A malformed one raises `ValueError`."""
        host = (URL(url).raw_host or "").rstrip(".")
        if among(host, self.denied):
            return f"{host} is denied, by the setting web.deny_domains or a rule under permissions.deny"
        if self.allowed and not among(host, self.allowed):
            return f"{host} is not in the setting web.allow_domains ({', '.join(self.allowed)})"
        return None


def among(host: str, domains: Iterable[str]) -> bool:
    """A deny rule's domain may have wildcards, as in `*` or `example.*`."""
    return any(fnmatchcase(host, domain) or fnmatchcase(host, f"*.{domain}") for domain in domains)


def _domain(entry: str) -> str:
    # A model or a deny rule may give a URL.
    name = entry.split("://", 1)[-1].partition("/")[0].removeprefix("*.").strip(".[]")
    try:
        return URL.build(host=name).raw_host or name
    except ValueError:
        return name.lower()
