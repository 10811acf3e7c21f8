"""What runs inside a worker process. It imports little, since each worker's memory pays for that."""

import faulthandler
import gc
import os
import pickle
import pkgutil
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

Outcome = tuple[Any, Exception | None]
"""What a call has returned, or the error that it has raised."""

_ORPHANS_GRACE = 300.0  # seconds beyond a job's limit, after which a worker whose gateway was killed ends itself


def call_by_name(name: str, *arguments: Any) -> Any:
    """Call the function that is named as `module:function`, which the job's sender then need not import."""
    return pkgutil.resolve_name(name)(*arguments)


def serve() -> None:
    """Be a worker, until the gateway closes the pipe."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd sends it to all, while open requests still need us
    gc.freeze()
    with suppress(EOFError, OSError), os.fdopen(os.dup(sys.stdout.fileno()), "wb") as outcomes:
        reply: object = os.getpid()
        while True:
            pickle.dump(reply, outcomes)
            outcomes.flush()
            reply = _outcome_of(*pickle.load(sys.stdin.buffer))


def _outcome_of(call: Callable[[], Any], limit: float) -> Outcome:
    faulthandler.dump_traceback_later(limit + _ORPHANS_GRACE, exit=True)
    try:
        return call(), None
    except Exception as error:
        return None, error
    finally:
        faulthandler.cancel_dump_traceback_later()
