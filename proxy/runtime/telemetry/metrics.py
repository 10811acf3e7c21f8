"""What the gateway counts. The names are part of its public interface; docs/monitoring.md explains them."""

from collections.abc import Callable, Iterator, Mapping

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, Info
from prometheus_client.metrics_core import GaugeMetricFamily
from prometheus_client.registry import Collector

from proxy import __version__
from proxy.core.repairs import Repair
from proxy.runtime.telemetry.stats import RequestStats

OUTCOMES = (
    *("ok", "cancelled", "bad_request", "unauthorized", "overloaded"),
    *("invalid_output", "backend_error", "internal_error"),
)
_MOST_MODELS = 50

Info("truestream_build", "The gateway's version.").info({"version": __version__})

_requests = Counter("truestream_requests_total", "Requests that have ended.", ["route", "outcome"])
open_requests = Gauge("truestream_requests_in_flight", "Requests that are open, queued ones too.")
queued = Gauge("truestream_requests_queued", "Requests that wait for room at a backend.")
tasks = Gauge("truestream_tasks", "The event loop's tasks: a few, and some for each open connection.")

_repairs = Counter("truestream_repairs_total", "Repairs made to a request or an answer.", ["kind"])
repairs = {kind: _repairs.labels(kind.label) for kind in Repair}
_validations = Counter("truestream_schema_validations_total", "Answers and calls checked against a schema.", ["result"])
validations = {result: _validations.labels(result) for result in ("valid", "rejected", "tolerated")}
retries = Counter("truestream_retries_total", "Further attempts after an answer was rejected.")
_questions = Counter("truestream_value_questions_total", "Further requests for single values of an answer.", ["about"])
questions = {about: _questions.labels(about) for about in ("limits", "nulls")}
_recordings = Counter("truestream_recordings_total", "Requests that were to be recorded.", ["result"])
recordings = {result: _recordings.labels(result) for result in ("written", "dropped")}

_store_reads = Counter("truestream_store_reads_total", "Entries that were looked for in the store.", ["result"])
store_reads = {result: _store_reads.labels(result) for result in ("found", "missing")}
store_writes = Counter("truestream_store_writes_total", "Entries that were written to the store.")
store_failures = Counter("truestream_store_failures_total", "Operations on the store that failed.")
store_bytes = Gauge("truestream_store_bytes", "The size of the store, if it is in memory.")

_reloads = Counter("truestream_reloads_total", "Times that the settings were read again.", ["result"])
reloads = {result: _reloads.labels(result) for result in ("applied", "refused")}
settings_refused = Gauge("truestream_settings_refused", "Whether the last reload was refused.")
restart_needed = Gauge("truestream_settings_needing_restart", "Settings whose new values wait for a restart.")

backend_restarts = Counter("truestream_backend_restarts_total", "Restarts of the managed engine.")
failovers = Counter("truestream_failovers_total", "Requests that went on to another replica after a failure.")

_tokens = {
    "prompt": Counter("truestream_prompt_tokens_total", "Prompt tokens, cached ones too.", ["model"]),
    "cached": Counter("truestream_cached_prompt_tokens_total", "Prompt tokens from the backend's cache.", ["model"]),
    "completion": Counter("truestream_generation_tokens_total", "Tokens that models wrote.", ["model"]),
}
_key_tokens = Counter("truestream_key_tokens_total", "Tokens, by the name of the API key.", ["key", "model", "kind"])
_key_requests = Counter("truestream_key_requests_total", "Requests, by the name of the API key.", ["key", "outcome"])

# OpenTelemetry's GenAI histograms. Their advised buckets are continued, since a model on a CPU outruns them.
_GEN_AI = ("gen_ai_operation_name", "gen_ai_provider_name", "gen_ai_request_model")
_DOUBLING = [0.01 * 2**power for power in range(18)]
_SLOW = (20, 40, 80, 160, 640, 2560)
_duration = Histogram(
    "gen_ai_server_request_duration_seconds", "Time to the last byte.", [*_GEN_AI, "error_type"], buckets=_DOUBLING
)
_first_token = Histogram(
    "gen_ai_server_time_to_first_token_seconds",
    "Time to the model's first text, for answers that succeed.",
    _GEN_AI,
    buckets=(0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, *_SLOW),
)
_per_token = Histogram(
    "gen_ai_server_time_per_output_token_seconds",
    "Time for each token after the first, for answers that succeed.",
    _GEN_AI,
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5),
)
_queue_time = Histogram("truestream_queue_time_seconds", "Time until a backend had room.", buckets=_DOUBLING)

_models: set[str] = set()


class _BackendHealth(Collector):
    def __init__(self, health: Callable[[], Mapping[str, bool]]) -> None:
        self._health = health

    def collect(self) -> Iterator[GaugeMetricFamily]:
        family = GaugeMetricFamily("truestream_backend_up", "Whether a backend can answer.", labels=["backend"])
        for label, is_up in self._health().items():
            family.add_metric([label], is_up)
        yield family


def export_health(health: Callable[[], Mapping[str, bool]]) -> None:
    """Ask `health` at each scrape, so that a replica's series ends when the replica is gone."""
    REGISTRY.register(_BackendHealth(health))


def declare_route(route: str) -> None:
    """Begin the counts of a route at 0, so that the rate of its first failure can be seen."""
    for outcome in OUTCOMES:
        _requests.labels(route, outcome)


def record(stats: RequestStats, route: str, outcome: str) -> None:
    """Count a request that has ended."""
    _requests.labels(route, outcome).inc()
    if key := stats.caller.name:
        _key_requests.labels(key, outcome).inc()
    for kind, times in stats.repairs.items():
        repairs[kind].inc(times)
    if stats.queue_time is None:  # no model was asked
        return
    _queue_time.observe(stats.queue_time)
    model, age, usage = _bounded(stats.model), stats.age, stats.usage
    labels = "chat", stats.provider, model
    _duration.labels(*labels, "" if outcome == "ok" else outcome).observe(age)
    if usage:
        for part, counter in _tokens.items():
            counter.labels(model).inc(tokens := max(getattr(usage, part), 0))
            if key:
                _key_tokens.labels(key, model, part).inc(tokens)
    if outcome == "ok" and stats.first_token is not None:
        _first_token.labels(*labels).observe(stats.first_token)
        if usage and usage.completion > 1:
            _per_token.labels(*labels).observe((age - stats.first_token) / (usage.completion - 1))


def _bounded(model: str) -> str:
    """Return a model's label. A backend can list any number of models, and labels must be few."""
    if model and len(_models) < _MOST_MODELS:
        _models.add(model)
    return model if model in _models else "other"
