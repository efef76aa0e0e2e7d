"""One call to a coordinator's API: a typed answer, or the error that its problem stands for."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx2
from pydantic import BaseModel, TypeAdapter, ValidationError

from sitefit_coordinator.settings import CoordinatorSettings
from sitefit_service.tls import checked_address, client_context
from sitefit_shared.errors import InvalidSetting, SitefitError

LOCAL = f"http://127.0.0.1:{CoordinatorSettings.port}"


class NoAnswer(InvalidSetting, code="no_coordinator"):
    """Nothing at the address answers as a coordinator would."""


class Problem(BaseModel, frozen=True, defer_build=True):
    code: str
    detail: str
    site: str | None = None

    def exception(self) -> SitefitError:
        return SitefitError.from_code(self.code, self.detail, self.site)


class Api:
    """What is not given comes from SITEFIT_URL, SITEFIT_TOKEN and SITEFIT_CA."""

    def __init__(self, url: str | None, token: str | None, ca: str | Path | None) -> None:
        token = (token or os.environ.get("SITEFIT_TOKEN", "")).strip()
        if not (token and token.isascii() and token.isprintable()):
            raise InvalidSetting("Give your token for the coordinator, as --token, token= or SITEFIT_TOKEN.")
        self.url = checked_address(url or os.environ.get("SITEFIT_URL") or LOCAL, private_network=True)
        secure, ca = self.url.startswith("https"), ca or os.environ.get("SITEFIT_CA")
        try:
            self.http = httpx2.Client(
                headers={"Authorization": f"Bearer {token}"},
                verify=client_context(Path(ca) if ca else None) if secure else False,
                # A proxy would see the token of a plain request.
                trust_env=secure,
            )
        except ImportError, ValueError, httpx2.InvalidURL:
            # The library's own words could quote the proxy's password.
            raise InvalidSetting(
                "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY names a proxy that cannot be used. Give an http:// "
                "address there, or unset it. A SOCKS proxy needs the package socksio."
            ) from None

    def close(self) -> None:
        self.http.close()

    def call[A](self, method: str, path: str, kind: type[A], patience: float = 3600, **options: Any) -> A:
        """`patience` bounds each silence in seconds, and not the whole call."""
        timeout = httpx2.Timeout(patience, connect=min(patience, 10))
        try:
            response = self.http.request(method, self.url + path, timeout=timeout, **options)
            if response.is_success:
                return TypeAdapter(kind).validate_json(response.content or b"null")
            raise Problem.model_validate_json(response.content).exception()
        except ValidationError:
            reason = f"status {response.status_code}, in a form that this release does not know"
            if response.has_redirect_location:
                reason = f"it redirects to {response.headers['location'][:200]}"
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            reason = str(error)
        raise NoAnswer(
            f"No coordinator answers at {self.url} ({reason}). Check the address, and for a private "
            "certificate authority give --ca. To fit files of your own, use --data."
        )


def segment(name: str) -> str:
    """A name as one step of a path. httpx2 would resolve '..', and an empty step would name the list."""
    return quote(name, safe="", errors="replace").replace(".", "%2E") or "-"
