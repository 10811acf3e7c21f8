"""The fields of a response that repeat its request, with all that the published schemas require of them."""

from proxy.core.credentials import without_credentials
from proxy.core.turn import Json

_USUAL: Json = {
    **dict.fromkeys(("instructions", "max_output_tokens", "max_tool_calls", "previous_response_id")),
    **dict.fromkeys(("prompt_cache_key", "safety_identifier")),
    # Open Responses wants numbers here. These are the API's defaults, since the backend does not tell its own.
    "temperature": 1.0,
    "top_p": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
    "top_logprobs": 0,
    "metadata": {},
    "parallel_tool_calls": True,
    "truncation": "disabled",
}
_REQUIRED: dict[str, Json] = {
    "function": {"description": None, "parameters": None, "strict": False},
    "namespace": {"description": ""},
    "allowed_tools": {"mode": "auto", "tools": []},
    "json_schema": {"name": "answer", "description": "", "strict": False},
}


def echoed_fields(fields: Json) -> Json:
    """Return what a response repeats of a request that has been found valid."""
    choice, text = fields.get("tool_choice", "auto"), fields.get("text", {})
    return {
        **{name: fields.get(name, usual) for name, usual in _USUAL.items()},
        **({"user": fields["user"]} if "user" in fields else {}),  # it may not be null
        "tools": [_completed(tool, "function") for tool in fields.get("tools", ())],
        "tool_choice": _completed(choice, "function") if isinstance(choice, dict) else choice,
        "text": text | {"format": _completed(text.get("format") or {}, "text")},  # LangChain reads this
        "reasoning": {"effort": None, "summary": None} | fields["reasoning"] if "reasoning" in fields else None,
        "background": False,
        "service_tier": "default",
        "store": False,
    }


def _completed(fields: Json, usual_type: str) -> Json:
    kind = fields.get("type", usual_type)
    absent = {name: usual for name, usual in _REQUIRED.get(str(kind), {}).items() if fields.get(name) is None}
    given: Json = without_credentials(fields)  # a response may be stored
    return {"type": kind} | given | absent
