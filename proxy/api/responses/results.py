"""The results of tools, each type of which has a shape of its own, turned into content."""

import json
from collections.abc import Callable
from typing import Any

from proxy.core.turn import Json

_Content = str | list[Json]  # text, or content parts as a request has them


def as_text(value: Any) -> str:
    """Return text as it is, nothing for null, and any other value as JSON."""
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _plain(item: Json) -> _Content:
    output = item.get("output")
    if isinstance(output, list) and all(isinstance(part, dict) and "type" in part for part in output):
        return output
    return as_text(output)


def _shell(item: Json) -> _Content:
    output = item.get("output")
    return "\n\n".join(map(_command, output)) if isinstance(output, list) else as_text(output)


def _command(result: Any) -> str:
    match result:
        case {"outcome": {"type": "timeout"}}:
            ending = "[timed out]"
        case {"outcome": {"exit_code": code}}:
            ending = f"[exit code {code}]"
        case _:
            return as_text(result)
    printed, errors = (as_text(result.get(name)).removesuffix("\n") for name in ("stdout", "stderr"))
    return "\n".join(filter(None, (printed, errors and f"[stderr]\n{errors}", ending)))


def _patch(item: Json) -> _Content:
    verdict = "The patch failed." if item.get("status") == "failed" else "The patch was applied."
    return f"{verdict}\n{as_text(item.get('output'))}".rstrip()


def _screenshot(item: Json) -> _Content:
    match item.get("output"):
        case {"image_url": str(url)}:
            return [{"type": "computer_screenshot", "image_url": url}]
    return [{"type": "computer_screenshot"}]


def _video(item: Json) -> _Content:
    output = item.get("output")
    if not isinstance(output, dict):
        return as_text(output)
    parts: list[Json] = []
    frames = output["frames"] if isinstance(output.get("frames"), list) else []
    for piece in [*frames, output.get("audio")]:
        match piece:
            case {"timestamp_seconds": time, "image_url": str(url)}:
                parts += {"type": "text", "text": f"At {time} s:"}, {"type": "input_image", "image_url": url}
            case {"start_seconds": time, "audio_url": str(url)}:
                parts += {"type": "text", "text": f"From {time} s:"}, {"type": "input_audio", "audio_url": url}
    return parts


RESULTS: dict[str, Callable[[Json], _Content]] = {
    "function_call_output": _plain,
    "custom_tool_call_output": _plain,
    "local_shell_call_output": lambda item: as_text(item.get("output")),
    "video_metadata_call_output": lambda item: as_text(item.get("output")),
    "shell_call_output": _shell,
    "apply_patch_call_output": _patch,
    "computer_call_output": _screenshot,
    "video_read_call_output": _video,
}
"""The content of each type of result. One that lacks its usual shape is shown as JSON, and never refused."""
