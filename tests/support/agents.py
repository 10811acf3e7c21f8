"""One scripted model behind both paths, for the tests of Responses and Messages."""

from contextlib import contextmanager, nullcontext

from tests.support import tools
from tests.support.servers import backend, gateway, localai, scripted

WEATHER = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
PATCH = '*** Begin\n+ "é" \\n\n*** End'
LONG = " ".join(map(str, range(400)))
IMAGE = "data:image/png;base64,AA=="


def _call(name, key, value):
    return f"<tool_call>\n<function={name}>\n<parameter={key}>\n{value}\n</parameter>\n</function>\n</tool_call>"


SCRIPTS = {
    "text": 'Hm.</think>\n\nOne; two: "three"',
    "bare": "At once.",
    "json": 'Fill it.</think>\n\n{"city": "Oslo"}',
    "calls": f"Both.</think>\n\n{_call('weather', 'city', 'Oslo')}\n{_call('weather', 'city', 'Rome')}",
    "patch": f"Edit.</think>\n\n{_call('files__patch', 'input', PATCH)}",
    "long": _call("weather", "city", LONG),
    "thanks": "Good.</think>\n\nSunny.",
}


@contextmanager
def served(folder, path):
    """`path` is raw, or relay for LocalAI with its doubled first token."""
    cues = scripted(folder / "m.gguf", tools.template(tools.QWEN35), SCRIPTS)
    with (
        backend(folder / "m.gguf") as llama,
        nullcontext(llama) if path == "raw" else localai(llama, "v4.1.3", "--copies", 2) as behind,
        gateway("--backend", behind.url) as server,
    ):
        server.cues, server.path, server.backend = cues, path, behind
        yield server
