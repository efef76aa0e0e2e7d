"""An admin's calls to a coordinator."""

from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sitefit.api import Api


@dataclass(frozen=True)
class Admin:
    url: str | None
    token: str | None = field(repr=False)
    ca: Path | None = None

    def call(self, method: str, path: str, body: object = None) -> Any:
        with closing(Api(self.url, self.token, self.ca)) as api:
            return api.call(method, path, object, json=body)

    def enrol(self, name: str, url: str | None = None, token: str | None = None) -> str | None:
        """Enrol a site. With no address it is one that dials out, and this gives its one-time code."""
        return self.call("POST", "/v1/sites", {"name": name, "url": url, "token": token})["join_code"]
