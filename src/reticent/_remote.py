"""A served table, for an analyst's notebook."""

import ipaddress
import json
import numbers
import os
import ssl
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, Unpack
from urllib.parse import quote, urlsplit

from reticent._errors import BudgetExceeded, QueryError, ReticentError, ServiceError
from reticent._extras import require
from reticent._tables.plan.options import Options, read_id
from reticent._tables.plan.receipt import Receipt
from reticent._tables.plan.request import read_request
from reticent._tables.release.forecasts import Target
from reticent._tables.release.published import Release, from_bytes
from reticent._tables.release.questions import read_questions
from reticent._tables.render.answer import Asked
from reticent._tables.render.presentation import Presentation

_ERRORS: dict[int, type[ReticentError]] = {
    400: QueryError,
    403: BudgetExceeded,
    404: QueryError,
    413: QueryError,
}
_PAUSES = 0.2, 1, 2  # seconds before each further try


def connect(
    url: str, *, token: str, certificate: str | os.PathLike[str] | None = None
) -> "RemoteTable":
    """Sign in to a table that `reticent serve` serves.

    `certificate` is a PEM file to trust, if the system does not know who signed the service's.
    """
    table = RemoteTable(url, token, certificate)
    table.allowance()
    return table


class RemoteTable:
    """What `reticent.connect` returns. Its methods are those of `reticent.Table`."""

    def __init__(self, url: str, token: str, certificate: str | os.PathLike[str] | None) -> None:
        self._url, self._token = _checked(url), str(token).strip()
        if not (self._token.isascii() and self._token.isprintable() and self._token):
            raise ServiceError("That is not a token. Give the one that the custodian sent you.")
        self._trusted = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if self._url.startswith("https"):
                self._trusted = ssl.create_default_context(cafile=certificate)
        except OSError as error:
            raise QueryError(f"The certificate cannot be read: {error}. Give a PEM file.") from None

    def query(
        self, sql: str | Mapping[str, Any], *, mock: bool = False, **options: Unpack[Options]
    ) -> Release:
        """Charge your allowance and the table, then answer. The same request again is free.

        With `mock`, the answer is free, and comes from rows simulated from the policy.
        """
        shown, _ = read_questions(sql).presentations, read_request(options)
        body = {"sql": sql, "mock": mock, **options}
        return _release(self._ask("query?format=arrow", body))._presented(Presentation(), shown)

    def plan(
        self,
        sql: str | Mapping[str, Any],
        *,
        margin: Target | None = None,
        **options: Unpack[Options],
    ) -> Receipt:
        """The receipt that `query` would give, plus expected `errors`. It is free."""
        planned: Receipt = json.loads(self._ask("plan", {"sql": sql, "margin": margin, **options}))
        return planned

    def budget(self) -> dict[str, dict[str, Any]]:
        """Each tier's `limit`, `spent` and `remaining`, over all analysts."""
        return dict(json.loads(self._ask("budget"))["tiers"])

    def allowance(self) -> dict[str, dict[str, Any]]:
        """Your own `limit`, `spent` and `remaining`."""
        return dict(json.loads(self._ask("budget"))["allowance"])

    def schema(self) -> dict[str, Any]:
        """The `tables`, with their columns' types, bounds and keys."""
        return dict(json.loads(self._ask("schema")))

    def history(self) -> list[dict[str, Any]]:
        """Your charges, oldest first."""
        return list(json.loads(self._ask("releases")))

    def show(self, id: str) -> Release:
        """One of your stored releases. It is free."""
        escaped = quote(read_id(id), safe="").replace(".", "%2E")
        return _release(self._ask(f"releases/{escaped}?format=arrow"))

    def __repr__(self) -> str:
        return f"<Table at {self._url}>"

    def _ask(self, path: str, body: Mapping[str, Any] | None = None) -> bytes:
        """Trying again is safe, as the service answers a repeat from its ledger."""
        httpx = require("httpx")
        for pause in (*_PAUSES, None):
            try:
                response = httpx.request(
                    "GET" if body is None else "POST",
                    f"{self._url}/v1/{path}",
                    content=body and json.dumps(_plain(body)),
                    headers={"Authorization": f"Bearer {self._token}"},
                    timeout=httpx.Timeout(None, connect=30),
                    verify=self._trusted,
                    trust_env=self._url.startswith("https"),  # a proxy would see a bare token
                )
                if response.status_code != 429 or pause is None:
                    break
            except httpx.TransportError as error:
                if pause is None:
                    raise ServiceError(
                        f"{self._url} cannot be reached: {error}. Check the address, and that the "
                        "service is running. Asking again does not pay twice for an answer."
                    ) from None
            time.sleep(pause)
        if response.status_code == 200:
            return bytes(response.content)
        with suppress(json.JSONDecodeError, UnicodeError, LookupError, TypeError):
            raise _ERRORS.get(response.status_code, ServiceError)(response.json()["error"])
        raise ServiceError(f"{self._url} gave status {response.status_code}. Check the address.")


def _checked(url: str) -> str:
    try:
        parts = urlsplit(url := str(url).strip())
        is_address = parts.scheme in {"http", "https"} and parts.hostname and parts.port != 0
    except ValueError:
        is_address = False
    if not is_address or parts.query or parts.username:
        raise QueryError("Give the service's address alone, such as http://127.0.0.1:8730.")
    is_local = parts.hostname == "localhost"
    with suppress(ValueError):
        is_local = ipaddress.ip_address(str(parts.hostname)).is_loopback
    if parts.scheme == "http" and not is_local:
        raise QueryError("Over http, your token would travel in the clear. Use https.")
    return parts._replace(fragment="").geturl().rstrip("/")


def _plain(value: Any) -> Any:
    """As JSON can hold it. A fraction goes as text, which keeps it exact."""
    if value is None or isinstance(value, bool | str):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    return [*map(_plain, value)] if isinstance(value, Iterable) else str(value)


def _release(body: bytes) -> Release:
    first, *tables = from_bytes(body)
    about = json.loads(first["about"][0].as_py())
    return Release(about["id"], tables, about["receipt"], Asked("query", about["request"]))
