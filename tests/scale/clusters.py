"""Real clusters on loopback."""

import logging
from contextlib import contextmanager

from distributed import LocalCluster


@contextmanager
def loopback(workers, **options):
    options = {"silence_logs": logging.CRITICAL, **options}
    with LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        **options,
    ) as cluster:
        yield cluster
