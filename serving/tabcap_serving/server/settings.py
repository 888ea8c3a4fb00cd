"""How a server is set up, and who may call it."""

import hmac
import ipaddress
import os
import socket
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, Field

from tabcap.errors import SetupError
from tabcap.wire import ADMIN_KEY_VARIABLE, API_KEY_VARIABLE


class Settings(BaseModel, frozen=True, extra="forbid"):
    """A port of 0 means any free one. Keys are no part of this: they come from the environment alone."""

    repository: Path
    host: str = "127.0.0.1"
    grpc_port: int = 0
    http_port: int = 0
    metrics_port: int = 0
    max_pending: int = Field(64, gt=0)
    """Pairs admitted and not yet answered."""
    drain_seconds: float = 60
    tls_cert: Path | None = None
    tls_key: Path | None = None
    allow_no_key: bool = False

    def address(self) -> str:
        """The host as a number."""
        try:
            found = socket.getaddrinfo(self.host.strip("[]"), None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError) as error:
            raise SetupError(f'host "{self.host}" is not an address of this machine: {error}') from error
        return str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])

    def tls_pair(self) -> tuple[bytes, bytes] | None:
        """The private key and the certificate chain."""
        if self.tls_cert is None and self.tls_key is None:
            return None
        if self.tls_cert is None or self.tls_key is None:
            raise SetupError("TLS needs both --tls-cert and --tls-key")
        pair = self.tls_key.read_bytes(), self.tls_cert.read_bytes()
        try:  # gRPC would say only that it cannot bind
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(self.tls_cert, self.tls_key, password="")
        except ssl.SSLError as error:
            raise SetupError(
                f"{self.tls_cert} and {self.tls_key} are not a PEM certificate and its unencrypted private key"
            ) from error
        return pair


@dataclass(frozen=True)
class Access:
    api_key: str = field(repr=False)
    admin_key: str = field(repr=False)
    loopback: bool

    @classmethod
    def from_environment(cls, settings: Settings) -> "Access":
        api_key, admin_key = (os.environ.get(name, "").strip() for name in (API_KEY_VARIABLE, ADMIN_KEY_VARIABLE))
        loopback = ipaddress.ip_address(settings.address()).is_loopback
        if not (loopback or api_key or settings.allow_no_key):
            raise SetupError(
                f"host {settings.host} can be reached from other machines, and there is no key: "
                "set TABCAP_API_KEY, or pass --allow-no-key to let anyone caption"
            )
        if api_key and api_key == admin_key:
            raise SetupError("TABCAP_ADMIN_KEY must differ from TABCAP_API_KEY, or every client could deploy")
        if not ((api_key + admin_key).isascii() and (api_key + admin_key).isprintable()):
            raise SetupError("TABCAP_API_KEY and TABCAP_ADMIN_KEY travel in a header: use printable ASCII alone")
        return cls(api_key, admin_key, loopback)

    def check_use(self, given: str) -> None:
        if self.api_key and not (_matches(given, self.api_key) or _matches(given, self.admin_key)):
            raise SetupError(f"the key is {'wrong' if given else 'missing'}: set TABCAP_API_KEY", "bad_key")

    def check_control(self, given: str) -> None:
        if self.admin_key:
            if not _matches(given, self.admin_key):
                raise SetupError("deploying needs the server's admin key: set TABCAP_ADMIN_KEY", "forbidden")
        elif self.api_key or not self.loopback:
            raise SetupError("deploying is off, since the server was started without TABCAP_ADMIN_KEY", "forbidden")


def _matches(given: str, key: str) -> bool:
    return bool(key) and hmac.compare_digest(given.encode(), key.encode())
