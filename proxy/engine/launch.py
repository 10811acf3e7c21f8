"""From the settings to the engine's command line. The built-in engine takes llama-server's flags."""

import logging
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from proxy.engine.models import get_model
from proxy.errors import SetupError
from proxy.settings import DEFAULT_MODEL, Settings

log = logging.getLogger(__name__)

_CUDA_DEVICE = re.compile(r"^\s*(CUDA\d+): (.*?)(?: \(\d+ MiB.*)?$", re.MULTILINE)
_ALL_LAYERS = 999
_LISTING_PATIENCE = 120  # seconds; CUDA's first start after a driver update is slow


@dataclass(frozen=True, slots=True)
class Launch:
    engine: str
    command: tuple[str, ...]
    """All but the address."""


def plan_launch(settings: Settings) -> Launch:
    """The engine and the device are settled first, so that a mistake there shows before a long download."""
    engine, program = _choose_engine(settings)
    device = _choose_device(settings, engine, program)
    name = settings.model or DEFAULT_MODEL
    model = get_model(name, settings.cache_dir)
    slots = settings.slots
    if engine == "llama-cpp-python" and slots > 1:
        log.warning("the built-in engine has one slot, so requests will queue; llama-server has more")
        slots = 1
    alias = Path(name).name.removesuffix(".gguf") if Path(name).expanduser().exists() else name
    flags = ("--model", str(model), "--alias", alias or "default", "--jinja", *device)
    size = ("--ctx-size", str(settings.context_size * slots), "--parallel", str(slots))
    metrics = ("--metrics",) if engine == "llama-server" else ()
    return Launch(engine, (*program, *flags, *size, *metrics, *settings.engine_args))


def _choose_engine(settings: Settings) -> tuple[str, tuple[str, ...]]:
    if settings.engine != "llama-cpp-python":
        if program := shutil.which(Path(settings.llama_server or "llama-server").expanduser()):
            return "llama-server", (str(program),)
        if settings.llama_server:
            raise SetupError(f"llama_server: {settings.llama_server} is not a program that can be run")
        if settings.engine == "llama-server":
            raise SetupError("llama-server is not on PATH: install it, or name it with --llama-server")
    if find_spec("llama_cpp"):
        return "llama-cpp-python", (sys.executable, "-P", "-m", "proxy.engine.builtin")
    advice = "install truestream with its `llama` extra, which compiles llama-cpp-python"
    if settings.engine == "auto":
        raise SetupError(f"no engine is installed: put llama-server on PATH, or {advice}")
    raise SetupError(f"llama-cpp-python is not installed: {advice}")


def _choose_device(settings: Settings, engine: str, program: tuple[str, ...]) -> tuple[str, ...]:
    if settings.device == "cuda" and settings.gpu_layers == 0:
        raise SetupError("device cuda with gpu_layers 0 would run on the CPU")
    wants_cpu = settings.device == "cpu" or settings.gpu_layers == 0
    gpus = {} if wants_cpu else _cuda_devices(engine, program)
    if gpus:
        log.info("engine %s, device cuda (%s)", engine, ", ".join(gpus.values()))
        layers = _ALL_LAYERS if settings.gpu_layers < 0 else settings.gpu_layers
        return "--device", ",".join(gpus), "--gpu-layers", str(layers)
    reason = f"{engine} lists no CUDA device: it was built without CUDA, or there is no NVIDIA GPU with a driver"
    if settings.device == "cuda":
        raise SetupError(f"device cuda was asked for, but {reason}")
    log.info("engine %s, device cpu%s", engine, "" if wants_cpu else f" ({reason})")
    return "--device", "none", "--gpu-layers", "0"


def _cuda_devices(engine: str, program: tuple[str, ...]) -> dict[str, str]:
    """The engine itself is asked, which covers both its build and the machine."""
    try:
        listing = subprocess.run(
            [*program, "--list-devices"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=_LISTING_PATIENCE,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(f"{engine} does not run: {error}") from None
    if listing.returncode:
        raise SetupError(f"{engine} does not run (exit status {listing.returncode}):\n{listing.stdout[-2000:].strip()}")
    return dict(_CUDA_DEVICE.findall(listing.stdout))
