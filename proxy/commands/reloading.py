"""Taking up changed settings while the gateway serves: after SIGHUP, or when one of their files changes."""

import asyncio
import logging
from contextlib import suppress
from typing import NoReturn

from proxy.commands.gateway import Gateway
from proxy.core.errors import SetupError
from proxy.runtime.settings.sources import Sources, without_restart
from proxy.runtime.telemetry import metrics
from proxy.runtime.telemetry.logs import start_logging

log = logging.getLogger(__name__)

_LOOK_INTERVAL = 1.0  # seconds
_TO_SETTLE = 0.25  # seconds for which a changed file must stay as it is, since it may be half written


async def follow_settings(gateway: Gateway, sources: Sources, is_asked: asyncio.Event) -> NoReturn:
    """Reload whenever `is_asked` is set or a file has changed, for ever."""
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(is_asked.wait(), _LOOK_INTERVAL if sources.has_files else None)
        if is_asked.is_set() or await _has_changed(sources):
            is_asked.clear()
            await _reload(gateway, sources)


async def _has_changed(sources: Sources) -> bool:
    changes = await asyncio.to_thread(sources.changes)
    if not changes:
        return False
    await asyncio.sleep(_TO_SETTLE)
    return changes == await asyncio.to_thread(sources.changes)


async def _reload(gateway: Gateway, sources: Sources) -> None:
    """Take up all that can change, or after any fault nothing."""
    running, activity = gateway.settings, gateway.activity
    try:
        wanted = await asyncio.to_thread(sources.load, running)
        settings, stale = without_restart(running, wanted, has_engine=bool(gateway.pool.services.engine))
        await gateway.adopt(settings)
    except Exception as error:  # no file may end the streams that are open
        log.error("the settings were not reloaded: %s", error, exc_info=not isinstance(error, SetupError))
        activity.settings_fault = str(error) if isinstance(error, SetupError) else "the log has the details"
    else:
        start_logging(settings)
        log.info("the settings were reloaded")
        if stale:
            log.warning("these settings keep their values until a restart: %s", ", ".join(stale))
        activity.settings_fault, activity.needs_restart = "", stale
    metrics.reloads["refused" if activity.settings_fault else "applied"].inc()
