"""Parallel execution on local threads or on a dask.distributed cluster."""

import importlib.metadata
import logging
import operator
import pickle
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from labeltool import progress
from labeltool_datasets.errors import InputError, import_optional_dependency
from labeltool_model.parallel import map_ordered, map_parallel, run_single_threaded

CONNECT_TIMEOUT_SECONDS = 5
_DISTRIBUTION = "napari-labeltool"
_TASKS_PER_THREAD = 3
"""The number of pending tasks for each of the cluster's threads."""
_client: ContextVar[Any] = ContextVar("client", default=None)


@contextmanager
def use_scheduler(scheduler: str | None) -> Iterator[None]:
    """Run `map_distributed` calls within the block on the cluster at address `scheduler`, unless None."""
    if scheduler is None:
        yield
        return
    distributed = import_optional_dependency("distributed", "cluster", "--scheduler")
    # Dask logs a traceback for each failure that it also raises.
    with distributed.utils.silence_logging_cmgr(logging.CRITICAL), _connect(distributed, scheduler) as client:
        token = _client.set(client)
        try:
            _check_cluster(client)
            yield
        except distributed.KilledWorker as error:
            raise InputError(
                f"Several workers of {scheduler} died on the same task. See their logs; "
                "if they ran out of memory, give each at least 2 GB."
            ) from error
        except Exception as error:  # Dask has no single exception class for a lost connection.
            connection_errors = (distributed.CancelledError, distributed.comm.CommClosedError)
            if client.status == "running" and not isinstance(error, connection_errors):
                raise
            raise InputError(
                f"Lost the connection to the scheduler at {scheduler}. "
                "Finished recordings are kept; run the command again."
            ) from error
        finally:
            _client.reset(token)


def map_distributed[T, R](
    function: Callable[[T], R], items: Iterable[T], max_workers: int | None = None
) -> Iterator[R]:
    """Yield `function(item)` in input order, using the active cluster or `max_workers` local threads.

    `function` is pickled once, and each item separately. An item may be processed twice if a worker dies.
    """
    if (client := _client.get()) is None:
        return map_parallel(function, items, max_workers)
    # Dask can recompute a task's result, unlike scattered data, if the workers that hold it die.
    # Its warning about a large argument does not apply to one that is sent once.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        function_future = client.submit(_PickledFunction, pickle.dumps(function), pure=False)
    workers = [worker for worker, count in client.nthreads().items() for _ in range(count)] or [None]
    executor = _ClusterExecutor(client, cycle(workers))
    return map_ordered(executor, function_future, items, _TASKS_PER_THREAD * len(workers))


@dataclass
class _ClusterExecutor(Executor):
    """Assigns calls to `workers` round-robin, and returns Dask's futures.

    Dask otherwise queues every task on the worker that holds the function, and rebalances a second later.
    """

    client: Any
    workers: Iterator[str | None]

    def submit(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Submit a call of `function`, a callable or the Dask future of one."""
        worker = next(self.workers)
        options = {"pure": False, "workers": worker, "allow_other_workers": bool(worker)}
        return self.client.submit(operator.call, function, *args, **kwargs, **options)


class _PickledFunction:
    """A function that each worker unpickles on first use, so that I/O errors become task errors."""

    def __init__(self, pickled: bytes) -> None:
        self._pickled = pickled
        self._lock = threading.Lock()
        self._function: Callable[[Any], Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _PickledFunction, (self._pickled,)

    def __call__(self, item: Any) -> Any:
        with self._lock:
            try:
                function = self._function or pickle.loads(self._pickled)
                self._function = function
            except (InputError, OSError) as error:
                raise InputError(
                    "A worker cannot open the input files. Every worker must see the project and the "
                    f"sources under the same paths, on a shared file system. Cause: {error}"
                ) from error
        return run_single_threaded(function, item)


def _connect(distributed: Any, scheduler: str) -> Any:
    try:
        # The client would time out on a malformed address, so parse it first.
        distributed.comm.get_address_host_port(scheduler)
        return distributed.Client(scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No dask scheduler answers at {scheduler!r}: {error}. Pass the address that `dask scheduler` "
            "prints, such as tcp://HOST:8786, or leave out --scheduler to work on this machine."
        ) from error


def _check_cluster(client: Any) -> None:
    """Wait for a worker, and raise InputError if any process has another version of labeltool."""
    if not client.nthreads():
        with progress.show_bar("Waiting for a worker to join the cluster"):
            client.wait_for_workers(1)
    local_version = importlib.metadata.version(_DISTRIBUTION)
    versions = client.run(importlib.metadata.version, _DISTRIBUTION, on_error="return")
    try:
        versions["the scheduler"] = client.run_on_scheduler(importlib.metadata.version, _DISTRIBUTION)
    except ImportError as error:
        versions["the scheduler"] = error
    for machine, remote_version in versions.items():
        if remote_version != local_version and not isinstance(remote_version, OSError):
            raise InputError(
                f"In the cluster, {machine} lacks {_DISTRIBUTION} {local_version}. "
                'Install that release there, from its clone, with: pip install ".[cluster]"'
            )
