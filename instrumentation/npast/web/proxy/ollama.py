"""Know the command that starts Ollama, and where it would listen."""

import os
from collections.abc import Sequence

from npast.errors import UserError
from npast.web.proxy.programs import program_name

PORT = 11434


def is_ollama_serve(words: Sequence[str]) -> bool:
    return program_name(words[0]) == "ollama" and words[1:2] in (("serve",), ("start",))


def wanted_address() -> tuple[str, int]:
    """Where Ollama itself would listen."""
    given = os.environ.get("OLLAMA_HOST", "").strip().strip("\"'").strip()
    scheme, _, address = given.rpartition("://")
    address = address.partition("/")[0]
    if address.count(":") > 1 and not address.startswith("["):
        address = f"[{address}]"
    host, colon, port = address.rpartition(":")
    if not colon or address.endswith("]"):
        return address.strip("[]") or "127.0.0.1", {"http": 80, "https": 443}.get(scheme, PORT)
    if not (port.isdecimal() and int(port) < 65536):
        raise UserError(f"OLLAMA_HOST's port must be a number up to 65535, not {port!r}")
    return host.strip("[]") or "0.0.0.0", int(port)
