"""What the models say, and what they are asked."""

import json
import random
from itertools import cycle

from bench.speed.contenders import MESSAGES, MODEL, RESPONSES
from tests.support.chat import tool, user

TEXT, CALL = WORKLOADS = "text", "call"
SAVE = [tool("save", text={"type": "string"})]

_SEPARATORS = [" "] * 24 + [", ", ", ", ". ", ".\n", ' "', '" ']


def prose(size: int, seed: int = 0) -> str:
    """With the quotes and newlines that JSON has to escape."""
    chance = random.Random(seed)
    words = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 8))) for _ in range(300)]
    pairs = zip(chance.choices(words, k=size // 3), chance.choices(_SEPARATORS, k=size // 3), strict=True)
    return "".join(word + separator for word, separator in pairs)[: size - 1] + "."


def tokens_of(text: str) -> list[str]:
    tokens, start = [], 0
    for size in cycle((3, 5, 2, 4)):
        if start >= len(text):
            return tokens
        tokens.append(text[start : start + size])
        start += size
    raise AssertionError


def qwens_call(text: str) -> str:
    return f"<tool_call>\n<function=save>\n<parameter=text>\n{text}\n</parameter>\n</function>\n</tool_call>"


def call_deltas(text: str) -> list[dict]:
    first = {"index": 0, "id": "c", "type": "function", "function": {"name": "save", "arguments": ""}}
    rest = ({"index": 0, "function": {"arguments": each}} for each in tokens_of(json.dumps({"text": text})))
    return [{"tool_calls": [each]} for each in (first, *rest)]


def request_for(cue: str, workload: str = TEXT, **fields) -> dict:
    usual = {"model": MODEL, "messages": user(cue), "temperature": 0, "stream": True}
    return usual | ({"tools": SAVE} if workload == CALL else {}) | fields


def in_api_of(name: str, request: dict) -> tuple[str, dict]:
    """The path and the body with which a contender is asked."""
    functions = [each["function"] for each in request.get("tools", ())]
    usual = {key: request[key] for key in ("model", "temperature", "stream")}
    if name == RESPONSES:
        tools = [{"type": "function", "strict": False} | each for each in functions]
        return "/v1/responses", usual | {"input": request["messages"], "tools": tools}
    if name == MESSAGES:
        tools = [{"name": each["name"], "input_schema": each["parameters"]} for each in functions]
        return "/v1/messages", usual | {"messages": request["messages"], "tools": tools, "max_tokens": 100_000}
    return "/v1/chat/completions", request
