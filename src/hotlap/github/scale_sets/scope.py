"""What runners belong to: a repository, an organization or an enterprise."""

import re
from dataclasses import dataclass
from typing import Literal, Self

from hotlap.common.errors import HotlapError
from hotlap.github.urls import api_url

_URL = re.compile(
    r"(?i)(https?://)(?:www\.(?=github\.com))?([\w.-]+(?::\d+)?)/([\w.-]+)(?:/([\w.-]+?)(?:\.git)?)?/*"
)
_PERMISSIONS = {
    "repos": 'the repository permission "Administration: read and write", or as a classic token '
    'the scope "repo"',
    "orgs": 'the organization permission "Self-hosted runners: read and write", or as a classic '
    'token the scope "admin:org"',
    "enterprises": 'to be a classic token with the scope "manage_runners:enterprise"',
}


@dataclass(frozen=True)
class RunnerScope:
    server_url: str
    kind: Literal["repos", "orgs", "enterprises"]
    name: str  # OWNER/REPO, or one word

    @classmethod
    def parse(cls, url: str) -> Self:
        if not (found := _URL.fullmatch(url.strip())):
            forms = "https://github.com/ORG, /ORG/REPO or /enterprises/NAME"
            raise HotlapError(f"--url must be the address of a page on GitHub, such as {forms}")
        server, first, second = (found[1] + found[2]).lower(), found[3], found[4]
        if not second:
            return cls(server, "orgs", first)
        if first.lower() in ("enterprises", "orgs"):
            return cls(server, "orgs" if first.lower() == "orgs" else "enterprises", second)
        return cls(server, "repos", f"{first}/{second}")

    @property
    def url(self) -> str:
        return f"{self.server_url}/{'enterprises/' * (self.kind == 'enterprises')}{self.name}"

    @property
    def api_url(self) -> str:
        return api_url(self.server_url)

    @property
    def runners_path(self) -> str:
        return f"/{self.kind}/{self.name}/actions/runners"

    @property
    def permission(self) -> str:
        """What credentials need, to manage these runners."""
        return _PERMISSIONS[self.kind]
