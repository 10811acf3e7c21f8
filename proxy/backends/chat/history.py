"""The client's messages, for a chat route whose template we may not know."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import dropwhile

from proxy.backends import Model
from proxy.core.errors import GatewayError
from proxy.core.events import Note, Repair
from proxy.core.turn import Call, Json, Message, Turn
from proxy.prompt.history import as_object, with_roles_placed

_ABOUT_ROLES = re.compile(r"system (message|role|prompt)|roles? must|role.{0,40}not supported", re.IGNORECASE)


def chat_messages(turn: Turn, model: Model, note: Note) -> list[Json]:
    def in_accepted_role(message: Message, is_late: bool) -> Message:
        if message.role != "system" or not is_late or _takes_late_system(turn, model):
            return message
        note(Repair.HISTORY_ROLES)
        return replace(message, role="user")

    return [_message(message, model, note) for message in with_roles_placed(turn.messages, in_accepted_role, _joined)]


def has_late_system(turn: Turn, model: Model) -> bool:
    """Whether `chat_messages` would send a system message after the conversation has begun."""
    later = dropwhile(lambda message: message.role == "system", turn.messages)
    return any(message.role == "system" for message in later) and _takes_late_system(turn, model)


def learn_from_refusal(error: GatewayError, model: Model) -> bool:
    """Whether `error` shows that the template refuses such a message, so that it is worth asking again."""
    is_about_roles = bool(_ABOUT_ROLES.search(str(error)))
    model.memory.refuses_late_system |= is_about_roles
    return is_about_roles


def _takes_late_system(turn: Turn, model: Model) -> bool:
    by_template = not model.templates or model.templates.prompter(turn).takes_late_system
    return by_template and not model.memory.refuses_late_system


def _joined(first: Message, second: Message) -> Message:
    text = first.content + "\n\n"
    media = (replace(each, position=len(text) + each.position) for each in second.media)
    return replace(first, content=text + second.content, media=(*first.media, *media))


def _message(message: Message, model: Model, note: Note) -> Json:
    optional: Json = {"name": message.name, "tool_call_id": message.call_id, "reasoning_content": message.reasoning}
    if not model.props:  # LocalAI before v4.7.0 and recent vLLM read only this one
        optional["reasoning"] = message.reasoning
    optional["tool_calls"] = [_call(call, note) for call in message.calls]
    content = list(_parts(message)) if message.media else message.content
    return {"role": message.role, "content": content} | {key: value for key, value in optional.items() if value}


def _parts(message: Message) -> Iterator[Json]:
    position = 0
    for media in message.media:
        if text := message.content[position : max(media.position - 1, 0)]:
            yield {"type": "text", "text": text}
        position = media.position
        yield media.part
    if text := message.content[position:]:
        yield {"type": "text", "text": text}


def _call(call: Call, note: Note) -> Json:
    arguments = as_object(call.arguments, note)
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
