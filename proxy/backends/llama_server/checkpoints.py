"""Checkpoints, which are the only places to which a hybrid or sliding-window model can rewind its cache.

llama-server's chat route sets one where the user's last message begins. `/completion` sets them only near the end of a
prompt. So the gateway first sends the prompt up to that message, and the server reads each token once all the same.
"""

import hashlib

from cachetools import LRUCache

from proxy.core.turn import Json, Turn
from proxy.prompt.control_text import ControlText

_BEFORE_END = 4  # tokens; the server stops there to set a checkpoint, and reports its progress
_SHORTEST = 256  # characters of a prefix that are worth a request
_SHARE = 8  # a prefix that is a smaller part of its prompt would not lead the server to the same slot
_HEAD = 256  # characters by which a question is known again
_FINDS_QUESTION = 24
_MOST_QUESTIONS = 1024


class Checkpoints:
    """What is known of one model's checkpoints. `may_have` is False for a server that sets none."""

    def __init__(self, may_have: bool) -> None:
        self.are_used = may_have
        """Whether the server has stopped for one in the latest prompt that could show that. At first it is assumed."""
        self._asked: LRUCache[bytes, None] = LRUCache(_MOST_QUESTIONS)

    def learn(self, reports: list[Json]) -> None:
        """Take note of the last reports of progress on one prompt."""
        total, cached = reports[-1].get("total", 0), reports[-1].get("cache", 0)
        if total - cached > _BEFORE_END:
            self.are_used = any(report.get("processed") == total - _BEFORE_END for report in reports)

    def prefix_of(self, prompt: str, turn: Turn, control_text: ControlText) -> str:
        """Return the prompt up to a new question, or "" if no checkpoint is wanted there.

        None is wanted before a question that has been asked already, since the cache may reach further than that.
        """
        last = turn.messages[-1]
        if not self.are_used or last.role != "user" or turn.options.get("cache_prompt") is False:
            return ""
        *before, _ = control_text.split(prompt[: max(prompt.rfind(last.content.strip()[:_FINDS_QUESTION]), 0)])
        prefix = "".join(before)  # which ends with a token of markup, and so is tokenized as it is in the prompt
        if len(prefix) < max(_SHORTEST, len(prompt) // _SHARE):
            return ""
        question = hashlib.sha256(prompt[: len(prefix) + _HEAD].encode(errors="replace")).digest()
        if question in self._asked:
            return ""
        self._asked[question] = None
        return prefix
