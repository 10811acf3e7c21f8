"""What the gateway counts. The names are part of its public interface."""

from prometheus_client import Counter

from proxy.events import Repair

_repairs = Counter("truestream_repairs_total", "Repairs made to a request or an answer.", ["kind"])
repairs = {kind: _repairs.labels(kind.value) for kind in Repair}
backend_restarts = Counter("truestream_backend_restarts_total", "Restarts of the managed engine.")
