"""The client's messages, for a chat route whose template we may not know."""

import re
from dataclasses import replace

from proxy.backends import Model
from proxy.core.errors import GatewayError
from proxy.core.repairs import Note, Repair
from proxy.core.turn import Message, Turn, count_leading_system
from proxy.prompt.history import with_roles_placed

_ABOUT_ROLES = re.compile(r"system (message|role|prompt)|roles? must|role.{0,40}not supported", re.IGNORECASE)


def with_roles_accepted(turn: Turn, keeps_late_system: bool, note: Note) -> Turn:
    """Return the turn with its system messages joined, and a late one as the user's unless it is to be kept."""

    def in_accepted_role(message: Message, is_late: bool) -> Message:
        if message.role != "system" or not is_late or keeps_late_system:
            return message
        note(Repair.HISTORY_ROLES)
        return replace(message, role="user")

    return replace(turn, messages=tuple(with_roles_placed(turn.messages, in_accepted_role, _joined)))


def has_late_system(turn: Turn) -> bool:
    """Tell whether there is a system message after the conversation has begun."""
    later = turn.messages[count_leading_system(turn.messages) :]
    return any(message.role == "system" for message in later)


def is_about_roles(refusal: GatewayError) -> bool:
    """Tell whether a backend says that its template refuses such a message."""
    return bool(_ABOUT_ROLES.search(str(refusal)))


def takes_late_system(turn: Turn, model: Model) -> bool:
    """Tell whether nothing is known against such a message."""
    by_template = not model.templates or model.templates.prompter(turn).takes_late_system
    return by_template and not model.memory.refuses_late_system


def _joined(first: Message, second: Message) -> Message:
    text = first.content + "\n\n"
    media = (replace(each, position=len(text) + each.position) for each in second.media)
    return replace(first, content=text + second.content, media=(*first.media, *media))
