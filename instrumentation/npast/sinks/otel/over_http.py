"""OTLP over HTTP."""

import zlib

import requests
from requests.utils import get_netrc_auth
from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from npast.errors import UserError
from npast.sinks.otel import endpoint
from npast.sinks.otel.endpoint import Undelivered

_TRANSIENT = (429, 502, 503, 504)
_WINDOW_BITS = {"deflate": 15, "gzip": 31}  # How zlib is told which wrapper to write.


class HttpClient:
    def __init__(self) -> None:
        base = endpoint.setting("ENDPOINT")
        if not base.lower().startswith(("http://", "https://")):
            raise UserError("OTEL_EXPORTER_OTLP_ENDPOINT must start with http:// or https://")
        self._url = endpoint.traces_setting("ENDPOINT") or f"{base.removesuffix('/')}/v1/traces"
        secure = base.lower().startswith("https")
        trusted, key, certificate = endpoint.tls_files() if secure else (None, None, None)
        self._compression = endpoint.compression()
        self._session: requests.Session = (
            endpoint.provided_credentials("HTTP") or requests.Session()
        )
        if certificate:
            self._session.cert = (certificate, key) if key else certificate
        headers = {"content-type": "application/x-protobuf", "user-agent": endpoint.USER_AGENT}
        if self._compression in _WINDOW_BITS:
            headers["content-encoding"] = self._compression
        self._session.headers.update(headers | endpoint.headers())
        # Read once: for each post, a pass over the environment costs as much as the post does.
        found = self._session.merge_environment_settings(self._url, {}, None, trusted or True, None)
        self._session.proxies, self._session.verify = dict(found["proxies"]), found["verify"]
        self._session.auth = self._session.auth or get_netrc_auth(self._url)
        self._session.trust_env = False

    def post(self, request: bytes, timeout: float) -> bytes:
        if bits := _WINDOW_BITS.get(self._compression):
            request = zlib.compress(request, 1, bits)
        try:
            # A redirect could take the spans and the headers' keys to another host, or turn the
            # request into a GET that succeeds.
            response = self._session.post(
                self._url, request, timeout=timeout, allow_redirects=False
            )
        except requests.exceptions.SSLError as error:
            raise Undelivered("failed in TLS", transient=True) from error
        except requests.Timeout as error:
            raise Undelivered("did not answer in time") from error
        except requests.RequestException as error:
            raise Undelivered("cannot be reached", transient=True) from error
        status = response.status_code
        if 300 <= status < 400:
            raise Undelivered(f"answered {status}, a redirect, which is not followed")
        if status >= 400:
            raise Undelivered(f"answered {status}", status in _TRANSIENT, _retry_after(response))
        return response.content

    def close(self) -> None:
        self._session.close()


def _retry_after(response: requests.Response) -> float:
    try:
        return Retry().parse_retry_after(response.headers.get("retry-after", "0"))
    except InvalidHeader:
        return 0
