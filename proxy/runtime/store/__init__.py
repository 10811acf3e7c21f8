"""What the gateway remembers between requests. It is bounded, and each entry belongs to the client that made it."""

from proxy.core.errors import SetupError
from proxy.runtime.settings import Settings
from proxy.runtime.store.base import Store, StoreError
from proxy.runtime.store.entries import Entries, Entry
from proxy.runtime.store.memory import MemoryStore

__all__ = ["Entries", "Entry", "Store", "StoreError", "open_store"]


def open_store(settings: Settings) -> Store:
    """Return the store that the settings name, without connecting to it. Raises SetupError."""
    if settings.store in ("memory", "off"):
        return MemoryStore(settings.store_max_bytes, settings.store_ttl)
    try:
        from proxy.runtime.store.redis import RedisStore
    except ImportError:
        raise SetupError("store: Redis needs an extra: pip install 'truestream[redis]'") from None
    return RedisStore(settings.store, settings.store_ttl)
