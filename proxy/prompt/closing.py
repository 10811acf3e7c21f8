"""How one template closes reasoning. A model that sees other white space there may close it a second time."""

import re
from dataclasses import dataclass
from os.path import commonprefix

from proxy.parse.dialects import Dialect
from proxy.parse.dialects.markup import Marker


@dataclass(frozen=True, slots=True)
class ReasoningCloser:
    """The text with which the model stops thinking, still free to answer or to call a tool."""

    usual: str
    of_empty: str
    """The text that follows the opener in a block with no reasoning."""
    openers: tuple[str, ...] = ()

    @classmethod
    def learned(cls, dialect: Dialect, reply: str, prompt_without_thinking: str) -> "ReasoningCloser":
        """Take the spelling from a rendered `reply` that has reasoning, and from the prompt with thinking off."""
        usual = dialect.end_of_reasoning()
        region = dialect.reasoning
        if not region:
            return cls(usual, usual)
        closer = rf"\s*{_any_word(region.close)}(\s*)"
        if empty := re.search(rf"{_any_word(region.open)}({closer})\Z", prompt_without_thinking):
            usual = usual.rstrip() + empty[2]
        if shown := re.search(f"sample_thought({closer})", reply):
            usual = shown[1]
        return cls(usual, empty[1] if empty else region.open.trail + usual, region.open.words)

    def after(self, text: str) -> str:
        """Return the text that closes the reasoning in which `text` ends."""
        visible = text.rstrip()
        if not visible.endswith(self.openers):
            return self.usual
        return self.of_empty.removeprefix(commonprefix([self.of_empty, text[len(visible) :]]))


def _any_word(marker: Marker) -> str:
    return f"(?:{'|'.join(map(re.escape, marker.words))})"
