"""The summary in a `compaction` item: how the model is asked for it, and how it is shown to the model later."""

from dataclasses import replace

from proxy.api.encoded import readable_text
from proxy.core.turn import Message, ToolChoice, Turn

# In the first person, and without the word "tool", on which a small model recites its tools in place of a summary.
_REQUEST = (
    "Summarize our conversation so far. Say what I asked for, what you did, what you found, and what is left to do. "
    "Copy names, paths, numbers and error messages exactly, since only the summary will be kept."
)
_PREFACE = "The conversation up to here has been shortened. This is your own summary of it. Go on from there."


def asking_for_summary(turn: Turn) -> Turn:
    """Return the turn that asks for a summary of `turn`.

    The request comes last and the tools stay, so the backend's prompt cache holds. No message may be dropped,
    since the client takes the summary for one of them all.
    """
    return replace(
        turn,
        messages=(*turn.messages, Message("user", _REQUEST)),
        tool_choice=ToolChoice(names=frozenset()),
        answer=None,
        may_truncate=False,
    )


def summary_message(encrypted: str) -> Message:
    """Return the message that gives the model the summary in a `compaction` item."""
    return Message("user", f"{_PREFACE}\n\n{readable_text(encrypted)}")
