"""Named bearer tokens with roles. Only their hashes are kept."""

import hashlib
import re
import secrets
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import lru_cache

import msgspec

from sitefit_service.shelf import Shelf
from sitefit_shared.errors import Conflict, Forbidden, InvalidSetting, NotFound, Unauthorized, suggestion

SECRET = r"^[A-Za-z0-9._~+/=-]{20,200}$"


class Role(StrEnum):
    ADMIN = "admin"
    ANALYST = "analyst"
    SITE = "site"


class Token(msgspec.Struct, frozen=True):
    name: str
    role: Role
    digest: str
    issued: datetime
    revoked: datetime | None = None
    code_expires: datetime | None = None
    """Set on a one-time code, which is good only for getting a lasting token."""

    def require(self, role: Role) -> None:
        """An admin can do all that an analyst can. Neither can act as a site."""
        if self.role != role and (self.role, role) != (Role.ADMIN, Role.ANALYST):
            raise Forbidden(f"This needs a token with the role {role}, and '{self.name}' has {self.role}.")


_decode = lru_cache(1024)(msgspec.json.Decoder(Token).decode)


def new_secret() -> str:
    return f"sf_{secrets.token_urlsafe(32)}"


def _digest(secret: str) -> str:
    # Secrets are long and random, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class Tokens:
    """At most one token of each name is live. Revoked ones stay on record, so none comes back."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf

    async def verify(self, secret: str) -> Token:
        return await self.live(_digest(secret))

    async def live(self, digest: str) -> Token:
        stored = await self._shelf.get(digest)
        token = _decode(stored) if stored else None
        if token is None or token.revoked or (token.code_expires and token.code_expires < datetime.now(UTC)):
            raise Unauthorized(
                "The token is missing, unknown, expired or revoked. "
                "Send 'Authorization: Bearer TOKEN'; this service's operator can issue one."
            )
        return token

    async def all(self) -> list[Token]:
        return sorted(map(_decode, await self._shelf.values()), key=lambda token: token.issued)

    async def issue(self, name: str, role: Role) -> str:
        if not re.fullmatch(r"\w[\w.@-]{0,63}", name):
            raise InvalidSetting("A token's name has up to 64 letters, digits and the signs . @ _ -")
        if any(token.name == name and not token.revoked for token in await self.all()):
            raise Conflict(f"There is already a token named '{name}'. Revoke it first, or pick another name.")
        await self._add(name, role, secret := new_secret())
        return secret

    async def issue_code(self, name: str, lifetime: timedelta) -> str:
        """A one-time code for a site, in place of any token of that name."""
        await self.retire(name)
        await self._add(name, Role.SITE, code := new_secret(), datetime.now(UTC) + lifetime)
        return code

    async def redeem(self, code: Token, secret: str) -> None:
        """Swap a one-time code for a secret that its holder chose, so that a lost reply loses nothing."""
        if await self._shelf.get(_digest(secret)):
            raise Conflict("That token has been used before. Choose a new one.")
        if not await self._shelf.remove(code.digest):
            raise Unauthorized("The one-time code has been used. Ask the coordinator's admin for another.")
        await self._add(code.name, code.role, secret)

    async def revoke(self, name: str) -> None:
        if not await self.retire(name):
            live = [token.name for token in await self.all() if not token.revoked]
            raise NotFound(f"There is no live token named '{name}'. {suggestion(name, live)}")

    async def retire(self, name: str, keep: str | None = None) -> bool:
        """Revoke the live token of this name, if there is one and `keep` is not its digest."""
        live = [t for t in await self.all() if t.name == name and not t.revoked and t.digest != keep]
        for token in live:
            await self._save(msgspec.structs.replace(token, revoked=datetime.now(UTC)))
        return bool(live)

    async def start_with(self, name: str, role: Role, given: str | None) -> str | None:
        """Adopt the operator's secret, or make one at the very first start. Returns a secret made here."""
        if given is None:
            started_before = any(token.role == role or token.name == name for token in await self.all())
            return None if started_before else await self.issue(name, role)
        if not re.fullmatch(SECRET, given):
            raise InvalidSetting(
                f"The {role} token needs 20 to 200 letters and digits. `openssl rand -hex 32` makes one."
            )
        if not await self._shelf.get(_digest(given)):
            await self.retire(name, keep=_digest(given))
            await self._add(name, role, given)
        return None

    async def _add(self, name: str, role: Role, secret: str, code_expires: datetime | None = None) -> None:
        await self._save(Token(name, role, _digest(secret), datetime.now(UTC), code_expires=code_expires))

    async def _save(self, token: Token) -> None:
        await self._shelf.put(token.digest, msgspec.json.encode(token))
