"""Where the service listens, and its life from start to stop."""

import asyncio
import ipaddress
import socket
import ssl
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from reticent._errors import QueryError, ReticentError
from reticent._server import limits
from reticent._server.api import application
from reticent._server.service import Service
from reticent._server.worker import WorkerFailed


@dataclass(frozen=True)
class Address:
    host: str = "127.0.0.1"
    port: int = 8730
    certificate: Path | None = None
    key: Path | None = None
    behind_proxy: bool = False


class Listener:
    """All that can be wrong with the address is found when this is made."""

    def __init__(self, service: Service, address: Address) -> None:
        if sys.platform == "win32":
            raise ReticentError("The service must pause a process, which needs Linux or macOS.")
        self._service = service
        config = uvicorn.Config(
            application(service),
            ssl_certfile=address.certificate,
            ssl_keyfile=address.key,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            limit_concurrency=limits.MOST_CONNECTIONS,
        )
        if address.key and not address.certificate:
            raise QueryError("--tls-key needs --tls-cert beside it. Give both.")
        try:
            config.load()
        except (ssl.SSLError, OSError) as error:
            raise QueryError(
                f"--tls-cert and --tls-key cannot be used: {error.strerror}. Give a certificate "
                "and its key, as PEM files."
            ) from None
        self._socket, self._server = _bound(address), uvicorn.Server(config)
        host = f"[{address.host}]" if ":" in address.host else address.host
        scheme = "https" if address.certificate else "http"
        self.url = f"{scheme}://{host}:{self._socket.getsockname()[1]}"

    def run(self, started: Callable[[], None]) -> None:
        """Until `stop`, or Ctrl-C. Requests that are under way are answered first."""

        async def serve() -> None:
            try:
                await self._service.ready()
                self._socket.listen(limits.MOST_CONNECTIONS)
                started()
                await self._server.serve([self._socket])
            except WorkerFailed as error:
                raise ReticentError(f"The service could not start: {error}") from None
            finally:
                self._service.close()

        with self._socket:
            asyncio.run(serve())

    def stop(self) -> None:
        self._server.should_exit = True


def _bound(address: Address) -> socket.socket:
    try:
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, where = min(found)  # IPv4, if there are both
        if not (
            ipaddress.ip_address(where[0]).is_loopback
            or address.certificate
            or address.behind_proxy
        ):
            raise QueryError(
                f"Others can reach {address.host}, so tokens and answers would travel in the "
                "clear. Give --tls-cert and --tls-key, or --behind-proxy if a proxy provides TLS."
            )
        bound = socket.socket(family, kind, protocol)
        try:
            bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            bound.bind(where)
        except OSError:
            bound.close()
            raise
    except (OSError, UnicodeError) as error:
        raise QueryError(
            f"Port {address.port} of {address.host!r} cannot be used: "
            f"{getattr(error, 'strerror', error)}. Give another --host or --port."
        ) from None
    return bound
