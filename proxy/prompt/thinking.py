"""The many ways of asking for reasoning, turned into the variables that one template reads."""

from collections.abc import Mapping
from os.path import commonprefix
from typing import Any

from proxy.core.turn import Json, Thinking
from proxy.parse.dialects import Dialect
from proxy.parse.dialects.markup import squeezed
from proxy.prompt.capabilities import QUESTION, TemplateCapabilities

_LEVELS = ("max", "xhigh", "high", "medium", "low", "minimal")


def variables_for(thinking: Thinking, capabilities: TemplateCapabilities, dialect: Dialect) -> Json:
    """Return the variables that make this template think as `thinking` asks."""
    variables: Json = {}
    if thinking.enabled is not None:
        variables = {name: on if thinking.enabled else off for name, (on, off) in capabilities.switches.items()}
    asked = "none" if thinking.enabled is False else thinking.effort or (thinking.enabled and dialect.efforts.get("on"))
    if asked and ((effort := dialect.efforts.get(asked, asked)) != "none" or dialect.efforts.get("none") == "none"):
        variables |= _nearest_effort(dialect.effort_variable, effort, capabilities)
    return variables


def _nearest_effort(variable: str, effort: Any, capabilities: TemplateCapabilities) -> Json:
    """Return the variable with the nearest level that the template takes. Of two, that is the higher."""
    if effort not in _LEVELS:
        return {variable: effort}
    nearest = sorted(_LEVELS, key=lambda level: abs(_LEVELS.index(level) - _LEVELS.index(effort)))
    return next(({variable: level} for level in nearest if capabilities.accepts(variable, level)), {})


def launch_defaults(servers_prompt: str, capabilities: TemplateCapabilities, dialect: Dialect) -> Mapping[str, Any]:
    """Return the variables that best explain the prompt that a server rendered for `QUESTION`.

    Only the nearest match can be asked for: the server drops BOS, may have another date, and old builds
    render white space differently. In a tie, the template keeps its own defaults.
    """
    if not servers_prompt:
        return {}

    def likeness(variables: Json) -> int:
        ours, theirs = squeezed(capabilities.render([QUESTION], None, variables)), squeezed(servers_prompt)
        return len(commonprefix([ours, theirs])) + len(commonprefix([ours[::-1], theirs[::-1]]))

    asked = [
        Thinking(),
        Thinking(False),
        Thinking(True),
        *(Thinking(True, level) for level in ("low", "medium", "high")),
    ]
    return max((variables_for(thinking, capabilities, dialect) for thinking in asked), key=likeness)
