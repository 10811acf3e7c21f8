"""What the backend is asked, beyond the client's own messages: the schema in words, the grammar, a correction."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from proxy.dialects import Start
from proxy.errors import RequestError
from proxy.judge import Violation
from proxy.prompt import Prompt
from proxy.turn import Json, Message, Turn

_BANNED = -100


def with_schema_in_words(turn: Turn) -> Turn:
    """Few templates show the schema. It goes into the last user message, which leaves the cached prompt before it."""
    if not turn.answer:
        return turn
    words = "Give your final answer as" if turn.tools else "Answer with"
    if turn.answer.is_any_object:
        words += " one JSON object."
    else:
        words += f" JSON that follows this JSON Schema:\n{json.dumps(turn.answer.schema, ensure_ascii=False)}"
    messages = list(turn.messages)
    for index, message in reversed(list(enumerate(messages))):
        if message.role == "user":
            messages[index] = replace(message, content=f"{message.content}\n\n{words}")
            return replace(turn, messages=tuple(messages))
    return _with_messages(turn, Message("user", words))


def with_correction(turn: Turn, written: str, violation: Violation) -> Turn:
    """The turn for another attempt, in which the model sees what it wrote and what was wrong with it."""
    advice = f"That was refused: {violation}. Try again."
    if call := violation.call:
        return _with_messages(turn, Message("assistant", calls=(call,)), Message("tool", advice, call_id=call.id))
    return _with_messages(turn, Message("assistant", turn.begun_answer + written), Message("user", advice))


def _with_messages(turn: Turn, *more: Message) -> Turn:
    end = len(turn.messages) - bool(turn.begun_answer)
    return replace(turn, messages=(*turn.messages[:end], *more, *turn.messages[end:]))


def fitted_to_own_grammar(prompt: Prompt, turn: Turn) -> Prompt:
    """A client's grammar rules from the first token. Unless it provides for reasoning, that must be the answer's."""
    dialect, grammar = prompt.dialect, turn.sampling.get("grammar")
    if not grammar or turn.sampling.get("grammar_lazy") or prompt.start is Start.MID_ANSWER:
        return prompt
    closer = dialect.channels.body if dialect.channels else dialect.reasoning.close if dialect.reasoning else None
    if not closer or closer.words[0] in grammar:
        return prompt
    way = dialect.way_to_answer(prompt.start)
    return replace(prompt, text=prompt.text + way, start=Start.MID_ANSWER) if way else prompt


def may_steer(turn: Turn) -> bool:
    """Our grammar cannot stand beside the client's, end a turn that may not end, or take over inside a JSON value."""
    return not (turn.sampling.get("grammar") or turn.sampling.get("ignore_eos") or (turn.answer and turn.begun_answer))


def wants_progress(turn: Turn) -> bool:
    return bool(turn.sampling.get("return_progress") or turn.sampling.get("timings_per_token"))


def progress_fields(turn: Turn, prompt_progress: Json | None, timings: Json | None) -> Json:
    """Those of llama.cpp's reports that the client itself asked for. Its web UI shows them."""
    fields = {"prompt_progress": prompt_progress} if prompt_progress and turn.sampling.get("return_progress") else {}
    return fields | ({"timings": timings} if timings and turn.sampling.get("timings_per_token") else {})


def sampling_fields(asked: Mapping[str, Any], grammar: str | None) -> Json:
    """Most builds abort when a grammar allows only tokens that are banned, so under a grammar no ban is absolute."""
    fields = dict(asked)
    if grammar:
        fields |= {"grammar": grammar, "grammar_lazy": False, "grammar_triggers": []}
    if not fields.get("grammar"):
        return fields
    if fields.get("ignore_eos"):
        raise RequestError("ignore_eos: Cannot be used with a grammar", param="ignore_eos")
    if isinstance(bias := fields.get("logit_bias"), dict):
        fields["logit_bias"] = {token: _softened(value) for token, value in bias.items()}
    elif bias:
        fields["logit_bias"] = [(token, _softened(value)) for token, value in bias]
    return fields


def _softened(bias: float | bool) -> float:
    return _BANNED if bias is False else max(bias, _BANNED)
