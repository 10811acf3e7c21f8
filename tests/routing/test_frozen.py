"""A real replica that freezes with its port open, beside one that is healthy."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

from tests.support import tools
from tests.support.chat import request_for, user
from tests.support.servers import backend, gateway, scripted


def test_no_kind_of_request_waits_for_a_frozen_replica(tmp_path):
    cue = scripted(tmp_path / "m.gguf", tools.template(tools.QWEN25), {"it": "Hi"})["it"]

    def requests(stage):
        for text in (f"{stage} {number} {cue}" for number in range(8)):
            yield "/v1/chat/completions", request_for(text, model="m")
            yield "/v1/chat/completions", request_for(text, model="m", stream=True)
            yield "/v1/messages/count_tokens", {"model": "m", "messages": user(text)}
            yield "/v1/completions", {"model": "m", "prompt": text, "max_tokens": 2}

    with backend(tmp_path / "m.gguf") as one, backend(tmp_path / "m.gguf") as two, ThreadPoolExecutor(32) as pool:
        settings = {"models": {"m": {"backends": [one.url, two.url]}}, "silence_timeout": 3600}
        (tmp_path / "c.yaml").write_text(json.dumps(settings))
        with gateway("-c", tmp_path / "c.yaml") as server:
            assert {server.call(*each)[0] for each in requests("Before")} == {200}
            one.process.send_signal(signal.SIGSTOP)
            try:
                answers = list(pool.map(lambda each: server.call(*each), requests("After")))
            finally:
                one.process.send_signal(signal.SIGCONT)
            assert [text for status, text in answers if status != 200 or '"error"' in text] == []
            assert server.metric("truestream_failovers_total") > 0
