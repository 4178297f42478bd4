"""What goes back to an analyst. It loads no engine."""

import json
from dataclasses import dataclass, field
from typing import Literal

Format = Literal["json", "csv", "arrow", "view"]

JSON = "application/json"
_KINDS = {
    400: "bad_request",
    401: "bad_token",
    403: "refused",
    404: "not_found",
    405: "bad_request",
    413: "too_large",
    429: "too_many_requests",
    500: "failed",
    503: "unavailable",
    504: "withheld",
}


@dataclass(frozen=True)
class Reply:
    body: bytes
    media_type: str = JSON
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


def as_json(value: object) -> Reply:
    return Reply(json.dumps(value, allow_nan=False).encode())


def refusal(status: int, message: str) -> Reply:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status, {})
    body = as_json({"error": message, "kind": _KINDS.get(status, "failed")}).body
    return Reply(body, JSON, status, headers)


BAD_TOKEN = refusal(
    401, "The token is missing, mistyped or withdrawn. Ask the table's custodian for a new one."
)
UNAVAILABLE = refusal(503, "The table is unavailable. Its custodian has been told why.")
FAILED = refusal(500, "The service failed. Its custodian has been told why.")
WITHHELD = refusal(
    504,
    "The answer was not ready in time, so it is withheld. It was charged, and you are suspended. "
    "Ask the table's custodian.",
)
