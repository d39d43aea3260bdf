"""A server's address, as users give it."""

from yarl import URL

from npast.errors import UserError


def parse_url(text: str) -> URL:
    """Also as users paste it: without a scheme, or with the `/v1` of an OpenAI client's."""
    try:
        url = URL(text.strip() if "://" in text else f"http://{text.strip()}")
        if url.scheme not in ("http", "https") or not url.host or not url.port:
            raise ValueError
    except ValueError:
        raise UserError("URL must be a server's address, such as http://127.0.0.1:8080") from None
    if url.user or url.password:
        raise UserError("URL must hold no credentials; clients send their own, or use --api-key")
    return url.with_path(url.path.rstrip("/").removesuffix("/v1"))


def refuse_own_address(url: URL, own: str) -> None:
    if str(url).replace("//localhost", "//127.0.0.1") == own:
        raise UserError(f"{url} is this proxy's own address. Choose another --port.")
