"""Waiting for rewards, but not for ever."""

import asyncio
import signal
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from typing import Any


class TimeLimit(BaseException):
    """Raised inside a reward whose time is up. A retry loop's `except Exception` does not catch it."""


def can_interrupt() -> bool:
    """Whether `time_limit` works here: it needs Unix signals, which only the main thread receives."""
    return hasattr(signal, "pthread_kill") and threading.current_thread() is threading.main_thread()


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Raise `TimeLimit` in the block after `seconds`.

    A signal, unlike a worker thread, really stops the call, and leaves it on the main thread, where rewards
    that set alarms of their own (math-verify does) have to run.
    """
    if seconds is None:
        yield
        return

    done = threading.Event()

    def expire(*_: Any) -> None:
        if not done.is_set():
            raise TimeLimit

    def watch(wait: float) -> None:
        # It keeps trying, in case a bare `except` swallows the first one.
        while not done.wait(wait):
            signal.pthread_kill(caller, signal.SIGVTALRM)
            wait = 1.0

    # Not SIGALRM, which the reward may want for itself.
    handler, caller = signal.signal(signal.SIGVTALRM, expire), threading.get_ident()
    watchdog = threading.Thread(target=watch, args=(seconds,), daemon=True)
    watchdog.start()
    try:
        yield
    finally:
        done.set()
        watchdog.join()
        signal.signal(signal.SIGVTALRM, handler)


def start(call: Callable[[], Awaitable[Any]]) -> Future[Any]:
    """Run an async call in the background."""

    async def run() -> Any:
        return await call()

    return asyncio.run_coroutine_threadsafe(run(), _event_loop())


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One loop for the whole process, because async clients stay bound to the loop they first ran on."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="rewards", daemon=True).start()
    return loop
