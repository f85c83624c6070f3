"""The flags for data that does not fit in memory."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from logitkit.cli.flags import flag
from logitkit.errors import DataError, missing_extra

PANEL = "Large data"


@dataclass(frozen=True)
class StreamFlags:
    stream: Annotated[
        bool, flag(PANEL, "Read in chunks. DATA may be a folder or a quoted pattern.", "--stream")
    ] = False
    scheduler: Annotated[
        str | None, flag(PANEL, "Stream on the Dask cluster at this address.", metavar="ADDRESS")
    ] = None
    workers: Annotated[
        int | None, flag(PANEL, "Stream on this many local Dask workers.", metavar="N")
    ] = None

    def __post_init__(self) -> None:
        if self.scheduler is not None and self.workers is not None:
            raise DataError("--scheduler joins a cluster and --workers starts one. Give only one.")
        if self.workers is not None and self.workers < 1:
            raise DataError(f"--workers must be at least 1, not {self.workers}.")

    @property
    def uses_dask(self) -> bool:
        return self.scheduler is not None or self.workers is not None

    @property
    def streams(self) -> bool:
        return self.stream or self.uses_dask

    @contextmanager
    def client(self) -> Iterator[Any]:
        """Yield the Dask client that the flags ask for, or None."""
        if not self.uses_dask:
            yield None
            return
        try:
            from distributed import Client, LocalCluster
        except ImportError:
            raise missing_extra("--workers" if self.workers else "--scheduler", "dask") from None
        connect: Any = Client
        start: Any = LocalCluster
        with ExitStack() as stack:
            cluster = self.scheduler
            if cluster is None:
                # A worker would log bad input with a traceback, before it is reported here.
                local = start(
                    n_workers=self.workers,
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address=None,
                    # Even without a dashboard, it would ask for port 8787 and warn if refused.
                    scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                    silence_logs=logging.CRITICAL,
                )
                cluster = stack.enter_context(local)
            try:
                client = stack.enter_context(connect(cluster))
            except (OSError, ValueError) as error:
                raise DataError(
                    f"Cannot reach a Dask scheduler at {cluster!r} ({error}). Give the address "
                    "that `dask scheduler` printed when it started."
                ) from None
            yield client
