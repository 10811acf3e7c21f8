"""A request, in the words of `/api/chat`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from proxy.backends.adapter import RelayedRequest
from proxy.backends.openai_compatible import without_budget
from proxy.backends.safeguards.fields import fields_of, sampling_fields
from proxy.core.errors import RequestError
from proxy.core.repairs import Note
from proxy.core.turn import Call, Json, Media, Message, Thinking, Tool, Turn, parts_of
from proxy.prompt.history import as_object
from proxy.prompt.spelling import for_template

_SAMPLING = (
    *("seed", "temperature", "top_k", "top_p", "min_p", "typical_p"),
    *("repeat_last_n", "repeat_penalty", "presence_penalty", "frequency_penalty"),
)
_LEVELS = {"minimal": "low", "low": "low", "medium": "medium", "high": "high", "xhigh": "high", "max": "high"}
_MOST_ALTERNATIVES = 20
# From 0.30 on, `shift` is a launch option: a value that other clients do not send has the model loaded again.
_SHIFTS_BY_REQUEST = re.compile(r"0\.[12]\d\.")


@dataclass(frozen=True, slots=True)
class ModelFacts:
    """What `/api/show` says of a model."""

    name: str
    capabilities: frozenset[str] | None = None
    """They are None if Ollama does not say."""
    stop: tuple[str, ...] = ()
    """The stop strings of its Modelfile, which those of a request would replace."""
    size: int = 0
    """The number of its weights."""
    limit: int = 0
    """The Modelfile's limit on the tokens of an answer, if it has one."""

    def lacks(self, capability: str) -> bool:
        """Tell whether the model is known not to have a capability."""
        return self.capabilities is not None and capability not in self.capabilities


def chat_body(request: RelayedRequest, model: ModelFacts, version: str) -> Json:
    """Return the body of `/api/chat`. Raises RequestError for a part that Ollama cannot take.

    It always asks for a stream, since only a stream shows that Ollama has given up on an answer.
    """
    turn, truncates = request.turn, request.settings.ollama_truncate
    media = turn.first_media
    if media and model.lacks("vision") and model.lacks("audio"):  # Ollama would drop it
        raise RequestError(f"{media.path}: This model takes only text, and files in UTF-8", param=media.path)
    tool_names = {call.id: call.name for message in turn.messages for call in message.calls}
    messages = [each for message in turn.messages for each in _messages(message, tool_names, request.note)]
    body: Json = {"model": model.name, "messages": messages, "stream": True, "truncate": truncates}
    if _SHIFTS_BY_REQUEST.match(version):
        body["shift"] = truncates
    think = _think(turn.thinking, model)
    if think is not None:
        body["think"] = think
    if tools := turn.offered_tools:
        body["tools"] = list(map(_tool, tools))
    elif (answer := turn.answer) and not turn.begun_answer:  # a format would rule out a call, or the rest of a value
        body["format"] = answer.schema if isinstance(answer.schema, dict) else {}
    if turn.top_logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": min(turn.top_logprobs, _MOST_ALTERNATIVES)}
    if "keep_alive" in turn.options:
        body["keep_alive"] = turn.options["keep_alive"]
    return {**body, **turn.for_ollama, "options": _options(request, model, "format" in body)}


def own_options(turn: Turn) -> Json:
    """Return the `options` that a client has given in Ollama's own words, in whichever API."""
    given = (fields.get("options") for fields in (turn.options, turn.for_ollama))
    return {name: value for each in given if isinstance(each, dict) for name, value in each.items()}


def _tool(tool: Tool) -> Json:
    """Return a tool. Some languages write an empty map as `[]`, which Ollama refuses."""
    text = msgspec.json.encode(for_template(tool)).replace(b'"properties":[]', b'"properties":{}')
    return msgspec.json.decode(text, type=Json)


def _think(asked: Thinking, model: ModelFacts) -> bool | str | None:
    """Return the switch or the level. A model that cannot think gets none, since Ollama would refuse it."""
    asked = without_budget(asked)
    if model.lacks("thinking"):
        return None
    return False if asked.enabled is False else _LEVELS.get(asked.effort or "", asked.enabled)


def _options(request: RelayedRequest, model: ModelFacts, has_format: bool) -> Json:
    turn = request.turn
    asked = {name: value for name, value in fields_of(turn).items() if name in _SAMPLING}
    options = sampling_fields(asked, None, has_format)
    if size := request.settings.ollama_context_size:
        options["num_ctx"] = size
    options |= own_options(turn)
    if turn.max_tokens is not None:
        options["num_predict"] = turn.max_tokens
    if turn.stop:
        options["stop"] = [*model.stop, *turn.stop]
    return options


def _messages(message: Message, tool_names: dict[str, str], note: Note) -> Iterator[Json]:
    """Yield the message. Ollama puts a message's images before its text, so a user's is split to keep the order."""
    if message.role == "user" and any(media.position for media in message.media):
        for part in parts_of(message):
            yield {"role": "user"} | ({"content": part} if isinstance(part, str) else {"images": [_data_of(part)]})
        return
    optional: Json = {
        "thinking": message.reasoning,
        "images": list(map(_data_of, message.media)),
        "tool_calls": [_call(call, note) for call in message.calls],
        "tool_call_id": message.call_id,
        "tool_name": tool_names.get(message.call_id, message.name) if message.role == "tool" else "",
    }
    yield {"role": message.role, "content": message.content} | {key: each for key, each in optional.items() if each}


def _call(call: Call, note: Note) -> Json:
    return {"id": call.id, "function": {"name": call.name, "arguments": msgspec.Raw(as_object(call.arguments, note))}}


def _data_of(media: Media) -> str:
    """Return an image or a sound in base64."""
    head = media.source[:256]
    if media.kind in ("image", "audio") and head.startswith("data:") and ";base64," in head:
        return media.source.partition(";base64,")[2]
    if media.kind == "audio" and head and ":" not in head:
        return media.source
    raise RequestError(
        f"{media.path}: Ollama takes only images and sounds, with their data in base64", param=media.path
    )
