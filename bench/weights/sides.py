"""Playing entries against one server, and the journal from which a run resumes."""

import json
from dataclasses import dataclass
from pathlib import Path

import msgspec
import openai

from bench.weights.entries import Entry

_PATIENCE = 3600  # seconds; a large model on a CPU reads a long prompt slowly


class Outcome(msgspec.Struct):
    side: str
    entry: str
    is_right: bool = False
    is_error: bool = False
    """Whether the client can tell that it has no answer: from the status, or since the token limit has cut it."""
    generated: int = 0
    read: int = 0
    """The tokens of prompt that did not come from the backend's cache."""
    replies: list[dict | str] = []
    """Each message of the assistant, or the error in its place."""

    @property
    def is_silently_wrong(self) -> bool:
        return not (self.is_right or self.is_error)


class Journal:
    """A file with one outcome on each line."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._path = path
        outcomes = msgspec.json.Decoder(Outcome).decode_lines(path.read_bytes())
        self.known = {(each.side, each.entry): each for each in outcomes}

    def add(self, outcome: Outcome) -> None:
        self.known[outcome.side, outcome.entry] = outcome
        with self._path.open("ab") as file:
            file.write(msgspec.json.encode(outcome) + b"\n")


@dataclass(frozen=True)
class Side:
    name: str
    """It changes with whatever could change the answers, so that no stale outcome is resumed."""
    url: str
    fields: dict
    """They go into every request."""
    journal: Journal

    def outcome(self, entry: Entry) -> Outcome:
        """Play `entry`, unless the journal has it. A server's error is an outcome; a lost connection is raised."""
        if (self.name, entry.id) not in self.journal.known:
            outcome = Outcome(self.name, entry.id)
            with openai.OpenAI(base_url=f"{self.url}/v1", api_key="unused", max_retries=0, timeout=_PATIENCE) as client:
                try:
                    outcome.is_right = entry.play(lambda **request: self._ask(client, outcome, request))
                except openai.APIStatusError as error:
                    if error.status_code in (401, 502, 503):  # these say nothing of the model's answer
                        raise
                    outcome.is_error = True
                    outcome.replies.append(f"{error.status_code} {json.dumps(error.body)}")
            outcome.is_error &= not outcome.is_right
            self.journal.add(outcome)
        return self.journal.known[self.name, entry.id]

    def _ask(self, client: openai.OpenAI, outcome: Outcome, request: dict) -> dict:
        # Close choices flip with what is in the prompt cache, so an entry uses only what it has put there itself.
        body = self.fields | request | {"cache_prompt": bool(outcome.replies)}
        reply = client.post("/chat/completions", body=body, cast_to=object)
        usage, message = reply["usage"], reply["choices"][0]["message"]
        outcome.generated += usage["completion_tokens"]
        outcome.read += usage["prompt_tokens"] - (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
        outcome.is_error = reply["choices"][0]["finish_reason"] == "length"
        outcome.replies.append(message)
        return message
