"""How often a small real model ends valid, through the gateway and on llama-server alone, and what steering costs.

    .venv/bin/python -m bench.real_weights valid llama-server|b9222|built-in
    .venv/bin/python -m bench.real_weights speed b9222|built-in

`llama-server` is b9222 with no gateway. Run `make test` first, for the engines. The schemas are model-written.
"""

import json
import random
import statistics
import sys
import time
from collections import Counter

import jsonschema

from proxy.engine.models import get_model
from tests.support import tools
from tests.support.chat import request_for
from tests.support.servers import backend, gateway

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 160
FIELDS = {
    "name": {"type": "string", "maxLength": 30},
    "city": {"type": "string"},
    "age": {"type": "integer", "minimum": 18, "maximum": 99},
    "rating": {"type": "number", "minimum": 0, "maximum": 5},
    "active": {"type": "boolean"},
    "mood": {"enum": ["happy", "sad", "calm"]},
    "code": {"type": "string", "pattern": r"^[A-Z]{2}-\d{3}$"},
    "born": {"type": "string", "format": "date"},
    "pets": {"type": "array", "items": {"type": "string"}, "minItems": 1, "maxItems": 3},
    "scores": {"type": "array", "items": {"type": "integer"}, "maxItems": 4, "uniqueItems": True},
    "nickname": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    "home": {"$ref": "#/$defs/Place"},
    "shoe": {"type": "integer", "multipleOf": 2},
    "contact": {"oneOf": [{"type": "string", "format": "email"}, {"type": "integer"}]},
}
PLACE = {"type": "object", "properties": {"street": {"type": "string"}, "floor": {"type": "integer"}}}
QUESTION = "Maria is 34, lives at Elm Street 2 in Oslo, has a cat and is happy. Describe her."


def schemas(count):
    rng = random.Random(0)
    for index in range(count):
        keys = rng.sample(sorted(FIELDS), rng.randint(1, 4))
        schema = {"type": "object", "properties": {key: FIELDS[key] for key in keys}, "required": keys[:3]}
        schema |= {"$defs": {"Place": PLACE | {"required": ["street"]}}} if "home" in keys else {}
        yield schema | ({"additionalProperties": False} if index % 2 else {})


def as_tool(schema):
    return {"type": "function", "function": {"name": "record", "description": "Record a person.", "parameters": schema}}


def outcome(server, schema, forced):
    asked = {"response_format": {"type": "json_schema", "json_schema": {"name": "person", "schema": schema}}}
    asked = {"tools": [as_tool(schema)], "tool_choice": "required"} if forced else asked
    status, body = server.call("/v1/chat/completions", request_for(QUESTION, max_tokens=TOKENS, **asked))
    if status != 200:
        return "error"
    (choice,) = json.loads(body)["choices"]
    if choice["finish_reason"] == "length":
        return "length"
    message = choice["message"]
    texts = (
        [call["function"]["arguments"] for call in message.get("tool_calls", ())] if forced else [message["content"]]
    )
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker(["date", "email"]))
    try:
        return "valid" if texts and all(validator.is_valid(json.loads(text)) for text in texts) else "INVALID"
    except ValueError:
        return "INVALID"


def through(engine, *flags):
    return gateway("--model", MODEL, "--context-size", "2048", *tools.engine_flags(engine), *flags)


def valid(engine):
    with (
        backend(get_model(MODEL, None).weights, "-c", "2048") if engine == "llama-server" else through(engine) as server
    ):
        for label, count, forced in (("answers", 50, False), ("forced calls", 20, True)):
            print(
                engine, label, dict(Counter(outcome(server, schema, forced) for schema in schemas(count))), flush=True
            )


def speed(engine):
    """Free text with tools on offer. The rounds are interleaved."""
    request = request_for("Write a long story about a lighthouse.", max_tokens=100, tools=[*map(as_tool, schemas(1))])
    with through(engine) as steered, through(engine, "--no-grammar") as free:
        rates = {steered: [], free: []}
        for _ in range(8):
            for server, found in rates.items():
                began = time.perf_counter()
                tokens = server.json("/v1/chat/completions", request)["usage"]["completion_tokens"]
                found.append(tokens / (time.perf_counter() - began))
    with_grammar, without = (statistics.median(found[1:]) for found in rates.values())
    print(f"{engine}, {tokens} tokens: {with_grammar:.1f}/s, unsteered {without:.1f}/s: {with_grammar / without:.2f}")


if __name__ == "__main__":
    {"valid": valid, "speed": speed}[sys.argv[1]](sys.argv[2])
