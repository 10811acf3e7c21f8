"""The coding agents, none of which asks a server for its context size.

In their descriptions, `$url`, `$model`, `$context`, `$window`, `$output`, `$key` and `$file` stand for the values of
one launch. A mapping becomes JSON. The key never stands in an argument, which other users of the machine could read.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from proxy.core.turn import Json

KEY_VARIABLE = "TRUESTREAM_KEY"


@dataclass(frozen=True, kw_only=True)
class Agent:
    """What one agent must be told, in ways that beat the user's own files and leave them as they are."""

    package: str
    """Its name at npm."""
    margin: int = 0
    """The tokens that it keeps free beyond its longest answer. `$window` is so much larger than `$context`."""
    arguments: Sequence[str] = ()
    """They stand before the user's."""
    variables: Mapping[str, str | Json] = field(default_factory=dict)
    file: tuple[str, str | Json] | None = None
    """The name and the content of `$file`, which only the user can read, and which goes when the agent ends."""


_CLAUDE_MODELS = ("ANTHROPIC_MODEL", "CLAUDE_CODE_SUBAGENT_MODEL", "ANTHROPIC_SMALL_FAST_MODEL")
_CLAUDE_VARIABLES = {
    "ANTHROPIC_BASE_URL": "$url",
    "ANTHROPIC_AUTH_TOKEN": "$key",
    "ANTHROPIC_API_KEY": "",  # or the user's key for Anthropic would go to the gateway
    **dict.fromkeys(_CLAUDE_MODELS, "$model"),
    **{f"ANTHROPIC_DEFAULT_{size}_MODEL": "$model" for size in ("OPUS", "SONNET", "HAIKU")},
    **{f"CLAUDE_CODE_USE_{cloud}": "" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY")},
    "CLAUDE_CODE_MAX_CONTEXT_TOKENS": "${window}",
    "CLAUDE_CODE_BLOCKING_LIMIT_OVERRIDE": "${context}",
    "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "${output}",
}

# Only over Responses does opencode take a full context in its stride.
_OPENCODE_PROVIDER = {
    "npm": "@ai-sdk/openai",
    "options": {"baseURL": "$url/v1", "apiKey": f"{{env:{KEY_VARIABLE}}}"},
    "models": {"$model": {"limit": {"context": "$context", "output": "$output"}}},
}

_PI_MODEL = {
    "id": "$model",
    "name": "$model",
    "contextWindow": "$context",
    "maxTokens": "$output",
    "reasoning": False,
    "input": ["text", "image"],
    "cost": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0},
}

# To pi 1, the key `$NAME` is the value of NAME. Earlier versions look for a variable that is called `$NAME`.
_PI_EXTENSION = f"""process.env.$${KEY_VARIABLE} = process.env.{KEY_VARIABLE};
export default (pi) => pi.registerProvider("truestream", JSON.parse(process.env.PI_TRUESTREAM));
"""

AGENTS = {
    "claude": Agent(
        package="@anthropic-ai/claude-code",
        margin=13000,  # of a local context that is so much that it would compact at every other step, and give up
        arguments=["--settings", "$file"],  # an `env` in the user's settings beats the variables, and this beats both
        variables=_CLAUDE_VARIABLES,
        file=("settings.json", {"env": _CLAUDE_VARIABLES}),
    ),
    "codex": Agent(
        package="@openai/codex",
        arguments=[
            "--config=model_provider=truestream",
            "--config=model_providers.truestream.name=truestream",
            "--config=model_providers.truestream.base_url=$url/v1",
            f"--config=model_providers.truestream.env_key={KEY_VARIABLE}",
            "--config=model_context_window=$context",
            "--model=$model",
        ],
    ),
    "opencode": Agent(
        package="opencode-ai",
        variables={
            "OPENCODE_CONFIG_CONTENT": {
                **dict.fromkeys(("model", "small_model"), "truestream/$model"),
                "provider": {"truestream": _OPENCODE_PROVIDER},
            }
        },
    ),
    "pi": Agent(
        package="@earendil-works/pi-coding-agent",
        arguments=["--extension", "$file", "--model", "truestream/$model"],
        variables={
            "PI_TRUESTREAM": {
                "baseUrl": "$url/v1",
                "api": "openai-completions",
                "apiKey": f"$${KEY_VARIABLE}",
                "models": [_PI_MODEL],
            }
        },
        file=("gateway.js", _PI_EXTENSION),
    ),
}
