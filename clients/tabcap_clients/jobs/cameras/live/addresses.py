"""Addresses hold passwords and tokens, in any of their parts. Only the scheme, host and port are ever shown."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote, unquote, urlsplit

from tabcap import SetupError

_HOST = re.compile(r"[\w.-]+|[\da-f:.]+(%\w+)?")
_AUTHORITY = re.compile(r"[^/?#]*")
_QUERY_VALUES = re.compile(r"/[^@?#]*\?[^@#]*=[^#]*")  # /hook?to=me@home
_BARE_HOST = re.compile(r".*@[^.:@]*")  # admin:p@ss, whose last part could as well be of the password
_NO_HOST = re.compile(r"[^:@\[]*:\d*[^\d@/?#][^@/?#]*[/?#]")  # admin:pa/
_NO_FRAGMENT = re.compile(r"[^@/?#]*:[^/?#]*@[^.:@/?#]*#")  # admin:p@ss#; only the web has fragments


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int | None
    url: str = field(repr=False)
    """With its login encoded, so that no library can read another host from it."""
    user: str | None = field(repr=False)
    password: str | None = field(repr=False)

    @classmethod
    def read(cls, text: str, what: str, schemes: Collection[str]) -> Self:
        """As RFC 3986 does: the host ends at the first / ? or #, and the login at the last @ before that."""
        scheme, _, rest = text.strip().partition("://")
        scheme = scheme.lower()
        forms = " or ".join(f"{one}://" for one in schemes)
        malformed = SetupError(f"{what} must be {forms} and a host, with USER:PASSWORD@ before it if it needs them")
        if scheme not in schemes or not rest.isprintable():
            raise malformed
        authority, tail = _split(rest, scheme, what)
        login, has_login, place = authority.rpartition("@")
        try:
            parts = urlsplit(f"//{place}")
            host, port = parts.hostname, parts.port
        except ValueError:
            raise malformed from None
        if not host or not _HOST.fullmatch(host):
            raise malformed
        if not has_login:
            return cls(scheme, host, port, f"{scheme}://{place}{tail}", None, None)
        user, _, password = (unquote(part) for part in login.partition(":"))
        url = f"{scheme}://{quote(user, safe='')}:{quote(password, safe='')}@{place}{tail}"
        return cls(scheme, host, port, url, user, password)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}" + (f":{self.port}" if self.port else "")


def expanded(template: str) -> str:
    """With ${NAME} taken from the environment, so that a file need hold no password. One in the login is encoded."""
    login = re.match(r"[^/]*://[^/?#]*@", template)

    def variable(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise SetupError(f"the environment variable {match[1]} is not set")
        is_in_login = login and match.end() < login.end()
        return quote(os.environ[match[1]], safe="%:") if is_in_login else os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", variable, template)


def _split(rest: str, scheme: str, what: str) -> tuple[str, str]:
    """The login with the host, and what follows. A later @ may instead end a password that has a / ? or # in it."""
    tail = _AUTHORITY.sub("", rest, count=1)
    authority = rest.removesuffix(tail)
    could_be_a_login = ":" in rest.rpartition("@")[0]
    is_in_a_query = _QUERY_VALUES.fullmatch(tail) and not _BARE_HOST.fullmatch(authority)
    if "@" not in tail or not could_be_a_login or is_in_a_query:
        return authority, tail
    is_no_address = _NO_HOST.match(rest) or (_NO_FRAGMENT.match(rest) and not scheme.startswith("http"))
    if is_no_address and tail.count("@") == 1:  # the standard's reading is no address, which leaves one
        tail = _AUTHORITY.sub("", rest.rpartition("@")[2], count=1)
        return rest.removesuffix(tail), tail
    raise SetupError(
        f"{what} can be read in two ways, since it has an @ after a / ? or #. In a password, write / as %2F, "
        "? as %3F and # as %23; after the host, write @ as %40"
    )
