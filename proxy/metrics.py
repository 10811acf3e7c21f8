"""What the gateway counts. The names are part of its public interface."""

from prometheus_client import Counter

from proxy.events import Repair

_repairs = Counter("truestream_repairs_total", "Repairs made to a request or an answer.", ["kind"])
repairs = {kind: _repairs.labels(kind.value) for kind in Repair}
backend_restarts = Counter("truestream_backend_restarts_total", "Restarts of the managed engine.")

_validations = Counter("truestream_schema_validations_total", "Answers and calls checked against a schema.", ["result"])
validations = {result: _validations.labels(result) for result in ("valid", "rejected", "tolerated")}
retries = Counter("truestream_retries_total", "Further attempts after an answer was rejected.")
