"""A client for a scheduler that is running, or for a cluster of this machine's own."""

import logging
import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dask.config
from distributed import Client, LocalCluster, Security

from rs_engine.cluster.engines import LOCAL_WORKER
from rs_engine.errors import BackendError, reported_as
from rs_engine.system.libraries import THREADS_VARIABLE, cores

_SECONDS_TO_CONNECT, _SECONDS_TO_START = 10, 60
_TASKS_AT_ONCE = 2  # on a worker, so that one reads or writes while the other infers


class _Client(Client):  # type: ignore[misc]
    def __del__(self) -> None:
        """Dask's would wait 20 s at exit on one that never connected. Ours are closed by hand."""


class _Security(Security):  # type: ignore[misc]
    """TLS that sends no alert to a peer that has hung up, as Dask's do without a goodbye.

    That write can fail, and its error then closes the thread's other connections. Dask's messages
    state their lengths, so one that is cut short is still noticed.
    """

    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _without_alerts(super().get_connection_args(role))

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _without_alerts(super().get_listen_args(role))


def _without_alerts(arguments: dict[str, Any]) -> dict[str, Any]:
    # OpenSSL before 3 has no such option, and sends none.
    arguments["ssl_context"].options |= getattr(ssl, "OP_IGNORE_UNEXPECTED_EOF", 0)
    return arguments


@contextmanager
def connected(address: str) -> Iterator[Client]:
    if address.startswith(("tls:", "wss:")) and not dask.config.get("distributed.comm.tls.ca-file"):
        raise BackendError(
            f"{address} needs certificates: set DASK_DISTRIBUTED__COMM__TLS__CA_FILE, and "
            "CLIENT__CERT and CLIENT__KEY likewise"
        )
    with reported_as(BackendError, f"cannot reach a scheduler at {address}"):
        client = _Client(address, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
    with client:
        yield client


@contextmanager
def local_cluster(workers: int) -> Iterator[Client]:
    """On loopback, under TLS with keys made for the run: a scheduler runs what anyone sends it."""
    no_pages: dict[str, list[str]] = {
        f"distributed.{role}.http.routes": [] for role in ("scheduler", "worker")
    }
    with dask.config.set(no_pages), ExitStack() as stack:
        with reported_as(BackendError, "cannot start the workers"):
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=_TASKS_AT_ONCE,
                host="127.0.0.1",
                security=_Security.temporary(),
                # Its HTTP server starts regardless, and by default on every interface.
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                memory_limit=None,  # tiles have their own budget, and there is nothing to spill
                silence_logs=logging.CRITICAL,
                resources={LOCAL_WORKER: 1},
                env={THREADS_VARIABLE: max(1, cores() // workers)},
            )
            client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
            client.wait_for_workers(workers, _SECONDS_TO_START)
        yield client
