"""Split a llama-server command line into what the proxy takes over and what the server keeps."""

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from npast.errors import UserError
from npast.sources.model_file import cache_type
from npast.web.proxy.programs import program_name

# Flags and their variables. The proxy faces the clients, so the first four become its own.
_TAKEN = {
    "--host": "LLAMA_ARG_HOST",
    "--port": "LLAMA_ARG_PORT",
    "--ssl-key-file": "LLAMA_ARG_SSL_KEY_FILE",
    "--ssl-cert-file": "LLAMA_ARG_SSL_CERT_FILE",
}
_READ = {
    "--api-key": "LLAMA_API_KEY",
    "--api-key-file": "LLAMA_ARG_API_KEY_FILE",
    "--api-prefix": "LLAMA_ARG_API_PREFIX",
    "--cache-type-k": "LLAMA_ARG_CACHE_TYPE_K",
    "--cache-type-v": "LLAMA_ARG_CACHE_TYPE_V",
}
_SHORT = {"-ctk": "--cache-type-k", "-ctv": "--cache-type-v"}


@dataclass(frozen=True, kw_only=True)
class ServerCommand:
    words: list[str]  # Without an address.
    environment: dict[str, str]
    hosts: tuple[str, ...] = ()
    port: int | None = None
    tls: dict[str, str] = field(default_factory=dict)  # As uvicorn names them.
    api_keys: tuple[str, ...] = ()
    prefix: str = ""
    cache_type: str | None = None


def default_port(words: Sequence[str]) -> int | None:
    """Builds differ in it, so the server is asked. A script around one is not run twice."""
    length = {"llama-server": 1, "llama": 2}.get(program_name(words[0]))
    if length is None:
        return None
    try:
        done = subprocess.run(
            [*words[:length], "--help"], stdin=subprocess.DEVNULL, capture_output=True, timeout=60
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(rb"^--port\b.*\(default: (\d{1,5})\)", done.stdout, re.MULTILINE)
    return int(found[1]) if found else None


def read_command(words: Sequence[str]) -> ServerCommand:
    values = {
        flag: [os.environ[name]] if os.environ.get(name) else []
        for flag, name in (_TAKEN | _READ).items()
    }
    kept, rest = [], iter(words)
    for word in rest:
        flag = _SHORT.get(word, word).replace("_", "-")  # As the server reads it.
        if flag not in values:
            kept.append(word)
            continue
        if (value := next(rest, None)) is None:
            raise UserError(f"{word} needs a value")
        values[flag].append(value)
        if flag in _READ:
            kept += [word, value]
    last = {flag: given[-1] for flag, given in values.items() if given}

    port = last.get("--port")
    if port is not None and not (port.isdecimal() and int(port) < 65536):
        raise UserError(f"--port must be a number up to 65535, not {port!r}")
    # Old builds take a key whole, and new ones split it at commas.
    keys = [key for given in values["--api-key"] for key in (*given.split(","), given)]
    for file in values["--api-key-file"]:
        try:
            keys += Path(file).read_text().splitlines()
        except (OSError, UnicodeError) as error:
            raise UserError(f"cannot read --api-key-file {file}: {error}") from None
    tls = {"ssl_keyfile": last.get("--ssl-key-file"), "ssl_certfile": last.get("--ssl-cert-file")}
    types = [last.get(flag, "f16") for flag in _SHORT.values()]
    # A script around the server may add flags of its own.
    direct = program_name(words[0]) in ("llama-server", "llama")
    return ServerCommand(
        words=kept,
        environment={name: v for name, v in os.environ.items() if name not in _TAKEN.values()},
        hosts=tuple(
            filter(None, (host.strip("[] ") for host in last.get("--host", "").split(",")))
        ),
        port=None if port is None else int(port),
        tls={name: path for name, path in tls.items() if path},
        api_keys=tuple(key for key in keys if key.strip() and not key.startswith("#")),
        prefix=last.get("--api-prefix", ""),
        cache_type=cache_type(*types) if direct else None,
    )
