"""Completes a context's futures from one queue and one thread.

The library never calls into Python, so no CUDA callback can wait for the GIL.
"""

import contextlib
import errno
import os
import select
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from ._batch import Batch, Transfer, summarize
from ._handle import Handle
from ._library import Result
from ._queue import Queue

T = TypeVar("T")


class TransferFuture(Future[T]):
    """A transfer in the background. Callbacks share one thread: none may wait for a future."""

    def __init__(self, completer: "Completer", outcome: Result) -> None:
        super().__init__()
        self._completer = completer
        self._outcome = outcome
        self._tag = 0  # until the library has accepted it

    @property
    def transfer(self) -> Transfer | None:
        """How it went, once it is done."""
        return summarize(self._outcome) if self.done() else None

    def cancel(self) -> bool:
        """Stops the transfer, and waits until the buffer is free. False if it ended by itself."""
        if not self.done():
            self._completer.queue.cancel(self._tag)
            if threading.current_thread() is not self._completer.thread:
                with contextlib.suppress(CancelledError):
                    self.exception()
        return self.cancelled()

    def _end_cancelled(self) -> None:
        super().cancel()
        self.set_running_or_notify_cancel()


class Completer:
    def __init__(self, context: Handle) -> None:
        self.queue = Queue(context)
        self._waiting: dict[Batch, tuple[TransferFuture[Any], Callable[[Batch], Any]]] = {}
        self._ready = self.queue.fileno()
        self._stop, self._ask_stop = os.pipe()
        self.thread = threading.Thread(target=self._serve, name="gdsfs futures", daemon=True)
        self.thread.start()

    def submit(self, batch: Batch, finish: Callable[[Batch], T]) -> TransferFuture[T]:
        """`finish` makes the future's result, or raises its exception."""
        future: TransferFuture[T] = TransferFuture(self, batch.result)
        self._waiting[batch] = future, finish
        try:
            future._tag = self.queue.submit(batch)
        except (OSError, ValueError):
            self._waiting.pop(batch, None)
            raise
        return future

    def close(self) -> None:
        """Cancels the pending reads, and waits for the pending writes."""
        os.write(self._ask_stop, b"!")
        self.thread.join()
        os.close(self._stop)
        os.close(self._ask_stop)

    def _serve(self) -> None:
        events = select.poll()
        events.register(self._ready, select.POLLIN)
        events.register(self._stop, select.POLLIN)
        while self._stop not in dict(events.poll()):
            self._complete(self.queue.take(0))
        self._finish_writes()
        self.queue.close()
        while self._waiting:
            self._waiting.popitem()[1][0]._end_cancelled()

    def _finish_writes(self) -> None:
        accepted = [(batch, each._tag) for batch, (each, _) in self._waiting.copy().items()]
        writes = [batch for batch, tag in accepted if tag and batch.write]
        for batch, tag in reversed(accepted):
            if writes and not batch.write:
                self.queue.cancel(tag)
        for batch in writes:
            while not batch.done:
                self._complete(self.queue.take(-1))
        self._complete(self.queue.take(0))

    def _complete(self, batches: list[Batch]) -> None:
        for batch in batches:
            future, finish = self._waiting.pop(batch)
            if batch.result.error == errno.ECANCELED:
                batch.owner = None
                future._end_cancelled()
                continue
            try:
                value = finish(batch)
            except Exception as error:
                batch.owner = None
                future.set_exception(error)
            else:
                batch.owner = None  # before the caller hears, since it may resize the buffer
                future.set_result(value)
