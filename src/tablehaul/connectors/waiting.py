"""Waiting for a lock that another process holds."""

import threading
import time
from collections.abc import Callable

from tablehaul.connectors.protocols import Context
from tablehaul.errors import CancelledError, ConflictError

_POLL_SECONDS = 0.1


def wait_for(
    try_lock: Callable[[], str | None], context: Context, interrupted: threading.Event
) -> None:
    """Call `try_lock` until it succeeds. While it fails, it returns what is in the way."""
    deadline = time.monotonic() + context.lock_timeout
    announced = False
    while (obstacle := try_lock()) is not None:
        if time.monotonic() >= deadline:
            raise ConflictError(
                f"{obstacle}, and still was after {context.lock_timeout:g} s. "
                "End that process, or raise the destination's `lock_timeout`."
            )
        if not announced:
            context.notify(f"{obstacle}; waiting up to {context.lock_timeout:g} s")
            announced = True
        if interrupted.wait(_POLL_SECONDS):
            raise CancelledError


def wait_for_other_run(
    target: object, try_lock: Callable[[], bool], context: Context, interrupted: threading.Event
) -> None:
    obstacle = f"{target} is being loaded by another run"
    wait_for(lambda: None if try_lock() else obstacle, context, interrupted)
