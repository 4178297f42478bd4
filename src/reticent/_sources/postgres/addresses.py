"""What can be told from an address without connecting. libpq does the real parsing."""

import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlencode

from reticent._errors import PolicyError
from reticent._sources.headers import name_key

_MEANT = re.compile(r"\s*(jdbc:)?postgres(ql)?(\+\w+)?:", re.IGNORECASE)
_HOST = r"(\[[\w:.%]+\]|[^\s:/?@,\[\]]*)(:\d{1,5})?"
_VALID = re.compile(
    rf"postgres(ql)?://([^/?@]*@)?(?P<hosts>{_HOST}(,{_HOST})*)(/(?P<database>[^/?:]*))?"
    r"(\?(?P<options>(\w+=[^&=]*(&|$))*))?"
)
_SECRET = r"(pass(word|wd|phrase)?|pwd|secret|token|scram_\w+_key)[\s'\"]*="
_WITHOUT_SCHEME = re.compile(
    r"^(?![a-z]:[\\/]|\.*/[^/])[^@]*:.*@"  # reader:word@host, but no path from a root
    r"|^[^/@]+/.+@[\w.-]+:\d"  # reader/word@host:5432
    r"|^[\w.*-]+:(\d+|\*):[^:]*:[^:]+:."  # a line of ~/.pgpass
    rf"|[?&]\w*{_SECRET}|\bPGPASSWORD\s*=",
    re.IGNORECASE | re.DOTALL,
)
_KEYWORDS = re.compile(r"\s*(host(addr)?|port|dbname|user|service)\s*=\s*\S+\s+\w+\s*=")
_DEFAULTS = {
    "fallback_application_name": "reticent",
    # A server that vanishes without a word is given up after a minute, and not after two hours.
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}
_CONNECT_SECONDS = 10


def is_address(source: str) -> bool:
    """Whether a source is meant for PostgreSQL, even in a form that `check_address` refuses."""
    return bool(_MEANT.match(source))


def check_address(source: str, folder: Path = Path()) -> None:
    """Refuse any source with a password, and an address that is malformed. Neither is quoted."""
    if _has_password(source) or (_may_have_password(source) and not _is_there(source, folder)):
        raise PolicyError(
            "The source holds a password, and a policy is public. Take it out, and put it in "
            "~/.pgpass or PGPASSWORD. (Any other @ after a colon is written %40.)"
        )
    is_malformed = is_address(source) and not (source.isprintable() and _VALID.fullmatch(source))
    if is_malformed or (_KEYWORDS.match(source) and not _is_there(source, folder)):
        raise PolicyError(
            "The source is not an address that PostgreSQL takes. Write it like "
            '"postgresql://reader@host:5432/clinic", with any options as in "?sslmode=require".'
        )


def check_policy_path(path: str | os.PathLike[str]) -> None:
    """Refuse an address with a password in place of a file, as messages quote a file's path."""
    text = os.fspath(path)
    if (_has_password(text) or _may_have_password(text)) and not os.path.lexists(text):
        raise PolicyError(
            "The policy's path looks like an address that holds a password. Give a file: a "
            "database's address goes in its `source`, without the password."
        )


def _may_have_password(source: str) -> bool:
    """With no scheme, it could also be the name of a file."""
    return not is_address(source) and bool(_WITHOUT_SCHEME.search(unquote(source)))


def _is_there(source: str, folder: Path) -> bool:
    found = glob.iglob(source, root_dir=folder, recursive=True)  # noqa: PTH207
    return os.path.lexists(folder / source) or any(found)


def _has_password(source: str) -> bool:
    """Also in what is no valid address, as that would be quoted as a file that is not there."""
    if not (is_address(source) or re.match(r"\s*[\w+:]{2,}://", source)):
        return bool(re.search(rf"(?i)(^|[\s;]){_SECRET}", source))  # host=db password=...
    # Up to the last @, since people leave a password's own @, / and ? as they are.
    before_host = re.sub(r"(?i)^\s*(jdbc:)?[\w+]+:", "", source).rpartition("@")[0]
    return ":" in unquote(before_host) or bool(re.search(f"(?i){_SECRET}", unquote(source)))


def shown(address: str) -> str:
    return address.partition("?")[0]


def with_defaults(address: str) -> str:
    """libpq takes the last value of an option, so the address's own win."""
    start, _, own = address.partition("?")
    timeout = {} if "PGCONNECT_TIMEOUT" in os.environ else {"connect_timeout": _CONNECT_SECONDS}
    options = [urlencode(_DEFAULTS | timeout), own.rstrip("&"), "client_encoding=UTF8"]
    return f"{start}?{'&'.join(filter(None, options))}"


@dataclass(frozen=True)
class Location:
    """Where a table is, as far as its address tells. A part that is left to libpq is empty."""

    server: str
    database: str
    table: str
    """With or without its schema."""

    @classmethod
    def of(cls, address: str, table: str) -> "Location":
        parts = _VALID.fullmatch(address)
        assert parts, "the address was checked"
        options = dict(parse_qsl(parts["options"] or ""))
        server = [parts["hosts"], *filter(None, map(options.get, ("host", "port", "service")))]
        return cls(
            ":".join(filter(None, server)).lower().removesuffix(":5432"),
            options.get("dbname") or unquote(parts["database"] or ""),
            name_key(table.replace('"', "")),
        )

    def may_be(self, other: "Location") -> bool:
        """The server has no say, as one has many names, and a replica has the same rows."""
        shorter, longer = sorted([self.table, other.table], key=len)
        one_name = f".{longer}".endswith(f".{shorter}")
        return one_name and len({self.database, other.database} - {""}) < 2
