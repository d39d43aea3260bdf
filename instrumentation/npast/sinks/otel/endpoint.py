"""The `OTEL_EXPORTER_OTLP_*` variables, and the error that both HTTP and gRPC raise."""

import os
from importlib.metadata import entry_points, version
from typing import Any

from opentelemetry.util.re import parse_env_headers

from npast.errors import UserError
from npast.pipeline import health

USER_AGENT = f"npast/{version('npast')}"
_DEFAULT_TIMEOUT = 10
_LONGEST_TIMEOUT = 86_400  # Sockets take no infinite one.


class Undelivered(Exception):
    """Its text continues "the OTLP endpoint …", and quotes nothing that the endpoint sent."""

    def __init__(self, reason: str, transient: bool = False, retry_after: float = 0) -> None:
        super().__init__(reason)
        self.transient = transient
        self.retry_after = retry_after


def setting(name: str) -> str:
    return traces_setting(name) or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "").strip()


def traces_setting(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}", "").strip()


def is_configured() -> bool:
    exporters = os.environ.get("OTEL_TRACES_EXPORTER", "").strip().lower() or "otlp"
    disabled = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"
    return bool(setting("ENDPOINT")) and "otlp" in exporters and not disabled


def headers() -> dict[str, str]:
    return dict(parse_env_headers(setting("HEADERS"), liberal=True))


def timeout() -> float:
    """Return the timeout in seconds, which is how Python's own exporters read the variable."""
    text = setting("TIMEOUT")
    try:
        seconds = float(text or _DEFAULT_TIMEOUT)
    except ValueError:
        seconds = 0
    if seconds > 0:
        return min(seconds, _LONGEST_TIMEOUT)
    _ignored("TIMEOUT", "a number of seconds above 0")
    return _DEFAULT_TIMEOUT


def compression() -> str:
    name = setting("COMPRESSION").lower() or "none"
    if name in ("none", "gzip", "deflate"):
        return name
    _ignored("COMPRESSION", "gzip, deflate or none")
    return "none"


def tls_files() -> tuple[str | None, str | None, str | None]:
    """Return the files of the authorities to trust, the client's key and its certificate."""

    def path(name: str) -> str | None:
        if (named := setting(name)) and not os.access(named, os.R_OK):
            raise UserError(f"OTEL_EXPORTER_OTLP_{name}: cannot read {named}")
        return named or None

    return path("CERTIFICATE"), path("CLIENT_KEY"), path("CLIENT_CERTIFICATE")


def provided_credentials(protocol: str) -> Any:
    """Ask the credential provider that a variable names, such as Google Cloud's, if any."""
    for signal in ("", "_TRACES"):
        variable = f"OTEL_PYTHON_EXPORTER_OTLP_{protocol}{signal}_CREDENTIAL_PROVIDER"
        if name := os.environ.get(variable):
            for entry in entry_points(group="opentelemetry_otlp_credential_provider", name=name):
                return entry.load()()
            raise UserError(f"{variable}: no installed package provides {name!r}")
    return None


def _ignored(name: str, expected: str) -> None:
    variable = f"OTEL_EXPORTER_OTLP_{name}"
    health.warn_once(variable, f"{variable} is ignored: it must be {expected}")
