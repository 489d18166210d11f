"""Where a GitHub host keeps its API."""

from urllib.parse import urlsplit


def api_url(server_url: str) -> str:
    """github.com and its regional twins have a host for it, and an Enterprise Server a path."""
    host = (urlsplit(server_url).hostname or "").removeprefix("www.")
    if host == "github.com" or host.endswith(".ghe.com"):
        return f"https://api.{host}"
    return f"{server_url}/api/v3"
