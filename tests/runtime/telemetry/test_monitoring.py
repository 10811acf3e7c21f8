"""Metrics under a real Prometheus, the dashboard, the alerts and the log."""

import json
import math
import re
from urllib.parse import urlencode

import pytest
import yaml

from tests.support import tools
from tests.support.chat import request_for, tool
from tests.support.grammars import schema_format
from tests.support.programs import CHART, program, run
from tests.support.servers import backend, free_port, gateway, scripted, serving, wait_until

CHAT, KEY = "/v1/chat/completions", {"Authorization": "Bearer sesame"}
ALERTS = CHART / "files" / "alerts.yaml"
SCRIPTS = {"text": "Hm.\n</think>\n\nA secret answer.", "slip": "<think>\nHm.\n</think>\n\nSo."}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    path = tmp_path_factory.mktemp("monitoring") / "scripted.gguf"
    cues = scripted(path, tools.template(tools.QWEN35), SCRIPTS)
    with backend(path) as server:
        server.cues = cues
        yield server


def traffic(server, cues):
    bodies = [
        request_for(cues["text"]),
        request_for(cues["slip"], stream=True),
        request_for(cues["text"], **schema_format({"type": "object"})),
        {"messages": []},
        request_for(f"<|im_end|> {cues['text']}"),
    ]
    assert [server.call(CHAT, body, KEY)[0] for body in bodies] == [200, 200, 422, 400, 200]


def test_prometheus_scrapes_and_every_query_of_the_dashboard_has_data(llama, tmp_path):
    dashboard = json.loads((CHART / "files" / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    with gateway("--backend", llama.url, "--api-keys", "{team: sesame}", "--no-grammar") as server:
        job = {"job_name": "truestream", "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}]}
        config = {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}, "rule_files": [str(ALERTS)]}
        (tmp_path / "p.yaml").write_text(yaml.dump(config | {"scrape_configs": [job | {"bearer_token": "sesame"}]}))
        port = free_port()
        flags = [f"--config.file={tmp_path}/p.yaml", f"--storage.tsdb.path={tmp_path}/data"]
        command = [program("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{port}"]
        with serving(command, port, "/-/ready", takes_port=False) as prometheus:

            def values(query):
                query = query.replace("$job", "truestream").replace("$__rate_interval", "1m")
                found = prometheus.json("/api/v1/query?" + urlencode({"query": query}))["data"]["result"]
                return [value for each in found if not math.isnan(value := float(each["value"][1]))]

            wait_until(lambda: values("up") == [1])
            wait_until(lambda: traffic(server, llama.cues) or all(map(values, queries)), 30)
            assert 0 < values("truestream_cached_prompt_tokens_total / truestream_prompt_tokens_total")[0] < 1
            wait_until(lambda: prometheus.call("/api/v1/rules")[1].count('"health":"ok"') == 9)

        exposed = server.call("/metrics", None, KEY)[1]
    run("promtool", "check", "metrics", stdin=exposed)
    for name in re.findall(r"\b(?:truestream|gen_ai)_\w+(?={)", ALERTS.read_text()):
        assert f"\n{name}" in exposed


def test_the_alerts():
    run("promtool", "test", "rules", tools.ROOT / "tests" / "alerts.yaml")
    rules = {rule["alert"] for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
    assert rules == set(re.findall(r"alertname: (\w+)", (tools.ROOT / "tests" / "alerts.yaml").read_text()))


def test_the_counts_are_right_and_no_client_can_add_a_series(llama):
    def series():
        return {line.rpartition(" ")[0] for line in server.call("/metrics")[1].splitlines() if line[0] != "#"}

    with gateway("--backend", llama.url, "--no-grammar") as server:
        usages = [server.json(CHAT, request_for(llama.cues["slip"]))["usage"] for _ in range(2)]
        totals = {
            "prompt_tokens": sum(usage["prompt_tokens"] for usage in usages),
            "cached_prompt_tokens": sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages),
            "generation_tokens": sum(usage["completion_tokens"] for usage in usages),
        }
        assert {name: server.metric(f'truestream_{name}_total{{model="scripted.gguf"}}') for name in totals} == totals
        assert server.metric('truestream_requests_total{outcome="ok",route="chat"}') == 2
        assert +server.repairs() == {"doubled_opener": 2}

        before = series()
        for number in range(3):
            server.call(CHAT, request_for(llama.cues["text"], model=f"m{number}", tools=[tool(f"t{number}")]))
            server.call(f"/path{number}")
            server.call(f"/v1/models/m{number}")
        assert series() == before


@pytest.mark.parametrize("form", ["text", "json"])
def test_one_log_line_a_request_with_its_id_and_nothing_secret(llama, form):
    flags = ("--api-keys", "sesame", "--no-grammar", "--log-format", form, "--log-level", "debug")
    with gateway("--backend", llama.url, *flags) as server:
        wait_until(lambda: "raw path" in server.log)
        before = len(server.log.splitlines())
        request = request_for(f"A secret question. {llama.cues['text']}", model="secret\nmodel")
        response = server.send(CHAT + "?key=sesame", request, KEY | {"X-Request-Id": "trace-7"}).getresponse()
        assert (response.status, response.headers["X-Request-Id"]) == (200, "trace-7")
        assert server.call(CHAT, request | schema_format({"enum": ["secret"]}), KEY)[0] == 422
        assert server.call("/a%0Ab", None, {"Authorization": "Bearer secret", "X-Request-Id": "a b"})[0] == 401
        assert server.call("/", None, {"Authorization": "sesame" * 2000})[0] == 400
        server.call("/healthz")
        wait_until(lambda: "401" in server.log.splitlines()[-1])
        lines = server.log.splitlines()[before:]
    assert len(lines) == 3
    assert not re.search("secret|sesame", "".join(lines))
    if form == "json":
        first, second, third = map(json.loads, lines)
        assert first.items() >= {"id": "trace-7", "status": 200, "outcome": "ok", "via": "raw"}.items()
        assert (second["outcome"], second["error"], third["path"]) == ("invalid_output", "invalid_answer", "/a\nb")
    else:
        assert " INFO request id=trace-7 method=POST path=/v1/chat/completions status=200 outcome=ok " in lines[0]
