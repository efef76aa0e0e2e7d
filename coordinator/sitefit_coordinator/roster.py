"""The enrolled sites, and the links that reach them."""

import asyncio
from datetime import timedelta

import msgspec
from pydantic import BaseModel, Field, ValidationError

from sitefit_coordinator.settings import CoordinatorSettings
from sitefit_coordinator.stores.contract import Store
from sitefit_coordinator.transports.http import HttpLink
from sitefit_coordinator.transports.link import Link
from sitefit_coordinator.transports.relay import Relay, RelayLink
from sitefit_coordinator.transports.remote import Exchanges, Patience, RemoteNetwork
from sitefit_service.dialler import Dialler
from sitefit_service.messages import HELLO, Identity
from sitefit_service.tls import checked_address, client_context
from sitefit_service.tokens import Token, Tokens
from sitefit_shared.errors import BadReply, Conflict, NotFound, SitefitError, suggestion

CODE_LIFETIME = timedelta(days=7)
TOKEN_PREFIX = "site:"
HEALTH_SECONDS = 3


class Enrolment(msgspec.Struct, frozen=True):
    """A site with no address dials out."""

    name: str
    url: str | None = None
    token: str = ""


class SiteHealth(BaseModel, frozen=True):
    name: str
    url: str | None = Field(description="Null for a site that dials out.")
    reachable: bool
    version: str | None = Field(default=None, description="The release of Sitefit that it runs.")
    detail: str | None = Field(default=None, description="Why it cannot be reached.")


def site_of(token: Token) -> str:
    return token.name.removeprefix(TOKEN_PREFIX)


class Roster:
    def __init__(self, store: Store, tokens: Tokens, settings: CoordinatorSettings) -> None:
        self._shelf = store.sites
        self._tokens = tokens
        self._settings = settings
        self._dialler = Dialler(client_context(settings.ca), settings.site_timeout)
        self._exchanges = Exchanges()
        self.relay = Relay(store.mailboxes, self._exchanges.coordinator, settings.site_timeout)

    async def enrolled(self) -> list[Enrolment]:
        return [msgspec.json.decode(stored, type=Enrolment) for stored in await self._shelf.values()]

    async def network(self, job_id: str, resumed: bool = False) -> RemoteNetwork:
        """A resumed job is as patient as one in mid-run: its sites may be restarting too."""
        later = self._settings.site_deadline
        patience = Patience(later if resumed else self._settings.start_deadline, later)
        links = {site.name: self._link(site) for site in await self.enrolled()}
        return RemoteNetwork(links, patience, job_id, self._exchanges)

    async def enrol(self, url: str, token: str, name: str | None) -> SiteHealth:
        """Enrol a worker that listens, or renew its token."""
        url = checked_address(url, self._settings.private_network)
        identity = await self._identify(name or url, HttpLink(self._dialler, url, token))
        # Under two names, one site's rows would count twice.
        if name not in (None, identity.name):
            raise Conflict(
                f"The worker at {url} calls itself '{identity.name}'. "
                f"Enrol it under that name, or start it with --name '{name}'."
            )
        for other in await self.enrolled():
            if other.url == url and other.name != identity.name:
                raise Conflict(f"{url} is already enrolled as '{other.name}'. Remove that site first.")
        await self._put(Enrolment(identity.name, url, token))
        return SiteHealth(name=identity.name, url=url, reachable=True, version=identity.version)

    async def invite(self, name: str) -> str:
        """Enrol a site that dials out, and give the one-time code that its worker joins with."""
        await self._put(Enrolment(name))
        return await self._tokens.issue_code(TOKEN_PREFIX + name, CODE_LIFETIME)

    async def remove(self, name: str) -> None:
        await self._tokens.retire(TOKEN_PREFIX + name)
        if not await self._shelf.remove(name):
            names = [site.name for site in await self.enrolled()]
            raise NotFound(f"No site named '{name[:100]}' is enrolled. {suggestion(name, names)}")

    async def health(self) -> list[SiteHealth]:
        return await asyncio.gather(*map(self._health, await self.enrolled()))

    async def close(self) -> None:
        await self.relay.close()
        await self._dialler.aclose()

    async def _put(self, site: Enrolment) -> None:
        stored = await self._shelf.get(site.name)
        if stored and msgspec.json.decode(stored, type=Enrolment).url != site.url:
            raise Conflict(
                f"Another site named '{site.name}' is enrolled. "
                "Remove it first, or start this worker with another --name."
            )
        await self._shelf.put(site.name, msgspec.json.encode(site))

    def _link(self, site: Enrolment) -> Link:
        if site.url is None:
            return RelayLink(self.relay, site.name)
        return HttpLink(self._dialler, site.url, site.token)

    async def _identify(self, name: str, link: Link) -> Identity:
        delivery = await RemoteNetwork({name: link}, Patience(0, 0), "hello", self._exchanges).ask(
            name, HELLO
        )
        try:
            return Identity.model_validate_json(delivery.body)
        except ValidationError:
            raise BadReply("It does not answer as a Sitefit worker does.").at(name) from None

    async def _health(self, site: Enrolment) -> SiteHealth:
        try:
            async with asyncio.timeout(HEALTH_SECONDS):
                identity = await self._identify(site.name, self._link(site))
        except (SitefitError, TimeoutError) as error:
            detail = str(error) or f"No answer in {HEALTH_SECONDS} s."
            return SiteHealth(name=site.name, url=site.url, reachable=False, detail=detail)
        return SiteHealth(name=site.name, url=site.url, reachable=True, version=identity.version)
