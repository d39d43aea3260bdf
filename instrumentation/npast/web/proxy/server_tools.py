"""Whether a llama-server command offers tools, which run commands on its machine."""

import os
from collections.abc import Sequence

from npast.errors import UserError
from npast.web.listen import Listen, is_loopback

_WITH_A_VALUE = ("--tools", "--mcp-servers-config", "--mcp-servers-json")
_SWITCHES = {
    "--agent": ("-ag", "-no-ag", "--no-agent"),
    "--ui-mcp-proxy": ("--webui-mcp-proxy", "--no-ui-mcp-proxy", "--no-webui-mcp-proxy"),
}
_ALLOW = "--allow-unauthenticated-tools"


def allows_open_tools(words: Sequence[str]) -> bool:
    return _is_on(words, _ALLOW)


def refuse_open_tools(words: Sequence[str], listens: Sequence[Listen]) -> None:
    """The server would refuse to start so, but it only ever sees a loopback address."""
    exposed = [
        listen.host
        for listen in listens
        if not (listen.api_keys or listen.host.endswith(".sock") or is_loopback(listen.host))
    ]
    offered = [flag for flag in _WITH_A_VALUE if flag in _flags(words) or _variable(flag)]
    offered += [flag for flag, others in _SWITCHES.items() if _is_on(words, flag, others)]
    if exposed and offered and not allows_open_tools(words):
        raise UserError(
            f"{offered[0]} would let anyone who can reach {exposed[0]} run commands here. "
            "Set --api-key, listen on 127.0.0.1, or on a trusted network give llama-server "
            f"{_ALLOW}."
        )


def _is_on(words: Sequence[str], flag: str, others: Sequence[str] = ()) -> bool:
    """The last of its forms counts, and else its variable."""
    if given := [word for word in _flags(words) if word in (flag, *others)]:
        return not given[-1].lstrip("-").startswith("no-")
    return _variable(flag) in ("on", "enabled", "true", "1")


def _flags(words: Sequence[str]) -> list[str]:
    return [word.replace("_", "-") for word in words]


def _variable(flag: str) -> str:
    return os.environ.get("LLAMA_ARG_" + flag.lstrip("-").replace("-", "_").upper(), "")
