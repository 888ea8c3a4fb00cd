"""Addresses hold passwords and tokens, in any of their parts. Only the scheme, host and port are ever shown."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote, unquote, urlsplit

from tabcap import SetupError

_ADDRESS = re.compile(
    r"(?P<scheme>[a-z]+)://(?:(?P<user>[^:@/?]*)(?::(?P<password>.*))?@)?(?P<rest>[^@/?#]+(?:[/?].*)?)", re.I
)
_NO_LOGIN = re.compile(r"[a-z]+://[^:@/?]+(:\d+)?[/?].*", re.I)  # an @ after this belongs to the path or the query


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str
    port: int | None
    url: str = field(repr=False)
    user: str | None = field(repr=False)
    password: str | None = field(repr=False)

    @classmethod
    def read(cls, text: str, what: str, schemes: Collection[str]) -> Self:
        """A password may be typed as it is, with its @, # or /."""
        text = text.strip()
        scheme, user, password = text.partition("://")[0].lower(), None, None
        if (match := _ADDRESS.fullmatch(text)) and match["user"] is not None and not _NO_LOGIN.fullmatch(text):
            user, password = unquote(match["user"]), unquote(match["password"] or "")
            text = f"{scheme}://{quote(user, safe='')}:{quote(password, safe='')}@{match['rest']}"
        try:
            parts = urlsplit(text)
            host, port = parts.hostname, parts.port
        except ValueError:
            host = None
        if scheme not in schemes or not host:
            forms = " or ".join(f"{one}://" for one in schemes)
            raise SetupError(f"{what} must be {forms} and a host, with USER:PASSWORD@ before it if it needs them")
        return cls(scheme, host, port, scheme + text[len(scheme) :], user, password)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}" + (f":{self.port}" if self.port else "")
