"""The faults that only some of LocalAI's releases have."""

import re
from dataclasses import dataclass
from typing import Self

_NUMBERS = re.compile(r"v?(\d+)\.(\d+)\.(\d+)")


@dataclass(frozen=True, slots=True)
class Release:
    """One release of LocalAI's core."""

    opens_with_slot: bool
    """Whether a stream without tools has a chunk after the role that should be empty, and that a copy may fill."""
    doubles_only_beside_tools: bool
    """Whether doubled content is hidden unless there are tools, so that each case has to be seen by itself."""
    mislabels_whole_answers: bool
    """Whether a whole reply of reasoning alone is known to be the answer."""
    loses_answer_after_reasoning: bool
    """Whether, beside tools, the answer of a model that has reasoned may never arrive."""

    @classmethod
    def of(cls, version: str) -> Self:
        """Return the release that a version names. A build that names none is taken for a new one."""
        found = _NUMBERS.match(version)

        def before(*numbers: int) -> bool:
            return found is not None and tuple(map(int, found.groups())) < numbers

        return cls(
            opens_with_slot=not before(4, 1, 2),
            doubles_only_beside_tools=not before(4, 3, 2),
            mislabels_whole_answers=before(4, 4, 0),
            loses_answer_after_reasoning=before(4, 2, 0),
        )
