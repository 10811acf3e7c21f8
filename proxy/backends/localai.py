"""LocalAI. Numbers are those of its issues, and versions those of its core: its backends are upgraded separately."""

import json
import re
from dataclasses import dataclass
from typing import Any, Self

from proxy.backends.openai_compatible import OpenAICompatible, named_choice, without_budget
from proxy.backends.quirks import Quirks
from proxy.backends.survey import Survey, Version
from proxy.core.turn import Json, Tool, Turn
from proxy.prompt.spelling import for_template
from proxy.transport.server import BackendClient

_ABOUT = "/.well-known/localai.json"  # from v4.1.1
_RELEASE = re.compile(r"v?(\d+)\.(\d+)\.(\d+)")


def quirks_of(version: str) -> Quirks:
    """Return the quirks of one release. A build that names none is taken for a new one."""
    found = _RELEASE.match(version)

    def before(*release: int) -> bool:
        return found is not None and tuple(map(int, found.groups())) < release

    return Quirks(
        stores_responses="yes",
        takes_grammar=True,
        ignores_tool_choice=True,  # before v4.2.4 (9508), and since then `required` on a model with a Go template
        may_double_first_token=True,
        opens_with_empty_chunk=not before(4, 1, 2),
        doubles_only_beside_tools=not before(4, 3, 2),
        hides_token_limit=True,
        restarts_answers=True,  # 9716
        resends_in_streams=True,  # 9292, 9470
        shares_call_ids=True,
        has_no_action_tool=True,
        may_mislabel_answers=True,  # 10225, 11135
        mislabels_whole_answers=before(4, 4, 0),
        loses_json_beside_tools=True,  # 9988
        loses_answer_after_reasoning=before(4, 2, 0),
    )


@dataclass(frozen=True, kw_only=True)
class LocalAI(OpenAICompatible):
    """LocalAI's chat route, whichever of its backends runs the model."""

    kind = "LocalAI"
    provider = "localai"
    health_paths = ("/readyz",)

    @classmethod
    async def detect(cls, survey: Survey) -> Self | None:
        if not (version := await _version(survey)):
            return None
        return cls(version=version, names=(await survey.listing()).names, quirks=quirks_of(version))

    async def is_unchanged(self, client: BackendClient) -> bool:
        """Ask only for the version, since the list of models may differ from key to key."""
        return await _version(Survey(client)) == self.version

    def lookups(self, model: str) -> dict[str, Json]:
        return super().lookups(model) | {_ABOUT: {"version": self.version}}

    def _tool(self, tool: Tool) -> Json:
        """Leave `strict` out. It would force a call on every turn, and hide the tools from a Jinja template."""
        return for_template(tool)

    def _tool_choice(self, turn: Turn) -> Json:
        """Name a tool wherever that says the same as `required`, which Go templates take for the name of a tool."""
        first, *others = turn.offered_tools
        named = {"tool_choice": named_choice(first)} if turn.tool_choice.required and not others else {}
        return super()._tool_choice(turn) | named

    def _thinking(self, turn: Turn) -> Json:
        thinking, variables = without_budget(turn.thinking), dict(turn.template_variables)
        fields: Json = {"reasoning_effort": thinking.effort} if thinking.effort else {}
        if thinking.enabled is not None:
            variables["enable_thinking"] = thinking.enabled
        if thinking.enabled is False:  # or the core goes on looking for the end of reasoning that never began
            fields["reasoning_effort"] = "none"
        metadata = {**turn.options.get("metadata", {}), **variables}
        return fields | ({"metadata": {key: _as_text(value) for key, value in metadata.items()}} if metadata else {})


async def _version(survey: Survey) -> str:
    for path, beginning in ((_ABOUT, ""), ("/version", "v")):  # vLLM has the second route too, and writes no "v"
        if (about := await survey.try_to_ask(path, Version)) and about.version.startswith(beginning):
            return about.version or "unknown"
    return ""


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
