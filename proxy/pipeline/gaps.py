"""Values that a small model has left empty although the question states them.

Told that a value may be null, such a model writes null for stated values. Not told, it invents the absent ones. So it
is told, and is then asked for the empty places without being told. Only a value that the question holds is taken.
"""

from collections.abc import Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from proxy.core.turn import JsonPath
from proxy.parse.shapes.places import Gap, Places
from proxy.pipeline.drafts import JsonDraft
from proxy.pipeline.questions import Questioner
from proxy.runtime.offload import pacing
from proxy.schema.values.moments import dates_in
from proxy.schema.values.numbers import numbers_in
from proxy.schema.values.paths import decoded_exactly, encoded_exactly, with_values
from proxy.schema.values.statements import Statements, is_among

_LONGEST_ANSWER = 4000  # characters, which the model has to write again
_MOST_GAPS = 20  # it writes something for each, and a form with more is meant to stay mostly empty
_SURE_OF_NULLS = 1.5e9  # weights; docs/figures.md has the trial


class GapFiller:
    """The search for the empty places of one answer that the question may fill. Unless it is armed, it finds none."""

    def __init__(self, said: Statements, questioner: Questioner) -> None:
        self._said = said
        self._questioner = questioner
        self._kinds: set[Gap] = set()

    async def arm(self, places: Places, weights: int) -> None:
        """Find out what the question could fill, if the schema has gaps and the model is not known to be large."""
        if places.has_gaps and weights < _SURE_OF_NULLS:
            self._kinds = await pacing.paced(partial(self._kinds_beyond, ""))

    def disarm(self) -> None:
        """Believe the answer's nulls. A model that has reasoned has left its values empty on purpose."""
        self._kinds.clear()

    def may_fill(self, gap: Gap | None) -> bool:
        """Tell whether an empty place of this kind may be worth a question."""
        return gap in self._kinds

    async def filled(self, draft: JsonDraft, answer: str) -> str | None:
        """Return the answer with the values that the question states in its gaps, or None if there are none."""
        if not self._kinds or len(answer) > _LONGEST_ANSWER:
            return None
        gaps = await pacing.paced(partial(self._find, answer, draft.schema.places))
        if not 0 < len(gaps) <= _MOST_GAPS:
            return None
        values = await self._questioner.fill(draft, answer, gaps)
        stated = await pacing.paced(partial(self._stated, answer, values))
        return with_values(answer, stated) if stated else None

    def _kinds_beyond(self, answer: str) -> set[Gap]:
        """Return the kinds of value of which the question has one that `answer` lacks."""
        said = self._said
        left: dict[Gap, object] = {
            "date": said.dates - dates_in(answer),
            "number": said.numbers - numbers_in(answer),
            "text": said.question.strip(),
        }
        return {kind for kind, values in left.items() if values}

    def _find(self, answer: str, places: Places) -> list[JsonPath]:
        """Return the paths of the nulls and the missing members that are worth a question."""
        empty: dict[JsonPath, Gap | None] = {}
        for path, value, place in places.walk(decoded_exactly(answer), only_free=True):
            if value is None:
                empty[path] = place.gap
            elif isinstance(value, dict) and "object" in place.free:
                empty |= {(*path, key): places.part_of(place, key).gap for key in place.optional if key not in value}
        fillable = self._kinds_beyond(answer)
        return [path for path, gap in empty.items() if gap in fillable]

    def _stated(self, answer: str, values: Mapping[JsonPath, Any]) -> dict[JsonPath, Any]:
        """Return the values that the question holds, and that stand nowhere else in the answer."""
        taken: dict[JsonPath, Any] = {}
        used = _texts_in(decoded_exactly(answer))
        for path, value in values.items():
            text = value if isinstance(value, str) else encoded_exactly(value)
            is_used = any(is_among(text, other) or is_among(other, text) for other in used)
            if self._said.quotes(value) and not is_used:
                taken[path] = value
                used.append(text)
        return taken


def _texts_in(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [text for part in (value.values() if isinstance(value, dict) else value) for text in _texts_in(part)]
    return [str(value)] if type(value) in (str, int, Decimal) else []
