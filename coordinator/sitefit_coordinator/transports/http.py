"""Sites that listen: the coordinator posts each message to the worker."""

from dataclasses import dataclass, field
from time import monotonic

from sitefit_coordinator.transports.link import Lost, Traffic
from sitefit_service.dialler import Answer, Dialler, NoAnswer
from sitefit_shared.errors import BadReply, SiteUnavailable, TooLarge


@dataclass(frozen=True, slots=True)
class HttpLink:
    dialler: Dialler
    url: str
    token: str = field(repr=False)

    async def send(self, message_id: str, message: bytes, traffic: Traffic) -> bytes:
        answer = await self._request("POST", message_id, message, traffic)
        while answer.status == 202:
            traffic.heard = monotonic()
            answer = await self._request("GET", message_id, b"", traffic)
        match answer.status:
            case 200 if answer.message_id == message_id:
                return answer.body
            case 200 if answer.message_id:
                raise Lost("it answered another message")
            case 401 | 403:
                raise SiteUnavailable("It refuses the coordinator's token. Enrol it again with a live one.")
            case 413:
                raise TooLarge(
                    "A message is over the size limit, or a proxy's. Fit a model with fewer columns."
                )
            case status if status in (408, 410, 429) or status >= 500:
                raise Lost(f"it answered with HTTP {status}")
            case status:
                raise BadReply(f"Its answer (HTTP {status}) is not a Sitefit worker's. Check its address.")

    async def _request(self, method: str, message_id: str, body: bytes, traffic: Traffic) -> Answer:
        try:
            answer = await self.dialler.request(
                method, f"{self.url}/v1/operations", self.token, body, message_id=message_id
            )
        except NoAnswer as failure:
            traffic.bytes_down += failure.sent
            traffic.bytes_up += failure.received
            raise Lost(str(failure)) from None
        traffic.bytes_down += len(body)
        traffic.bytes_up += len(answer.body)
        return answer
