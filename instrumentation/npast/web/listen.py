"""Where a server listens, and who may use it."""

import errno
import hmac
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address
from pathlib import Path

from npast.errors import UserError
from npast.web.bodies import Refusal


@dataclass(frozen=True, kw_only=True)
class Listen:
    host: str = "127.0.0.1"
    port: int = 0
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    allowed_hosts: tuple[str, ...] = ()
    allowed_networks: tuple[IPv4Network | IPv6Network, ...] = ()  # They count as this machine.
    jaeger_url: str | None = None

    def __post_init__(self) -> None:
        # An unset shell variable must not turn into a key that anyone can give.
        if not all(key.strip() for key in self.api_keys):
            raise UserError("--api-key is empty")

    def authorises(self, headers: Mapping[str, str]) -> bool:
        """Whether a request gives a key, as OpenAI's or Anthropic's clients do, or needs none."""
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        given = (bearer.strip() if scheme.lower() == "bearer" else "", headers.get("x-api-key", ""))
        return not self.api_keys or any(
            hmac.compare_digest(offer.encode("latin-1"), key.encode())
            for offer in given
            for key in self.api_keys
        )

    def check(self, headers: Mapping[str, str]) -> None:
        if not self.authorises(headers):
            raise Refusal(401, "this server needs its API key, as `Authorization: Bearer KEY`")

    def bind(self) -> socket.socket:
        """Take the port. Do it before loading a model, so that a busy port fails at once."""
        try:
            if self.host.endswith(".sock"):  # As llama-server takes it.
                return _bind_file(Path(self.host))
            family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
            return socket.create_server((self.host, self.port), family=family, backlog=2048)
        except OSError as error:
            reason = (error.strerror or str(error)).partition(" (while")[0]
            raise UserError(
                f"cannot listen on {self.host}:{self.port}: {reason}. "
                "Choose another with --host or --port."
            ) from None


def as_address(host: str) -> IPv4Address | IPv6Address | None:
    """`None` for a name."""
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    return address.is_loopback if (address := as_address(host)) else host == "localhost"


def _bind_file(path: Path) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as probe:
        if path.is_socket() and probe.connect_ex(str(path)) == errno.ECONNREFUSED:
            path.unlink()  # Left by a server that has gone.
    return socket.create_server(str(path), family=socket.AF_UNIX, backlog=2048)


def address_of(server: socket.socket) -> str:
    """The URL at which this machine reaches a bound socket."""
    if isinstance(server.getsockname(), str):
        return f"unix:{server.getsockname()}"
    host, port = server.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
