"""From the settings to the engine's command line. The built-in engine takes llama-server's flags."""

import logging
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from proxy.core.errors import SetupError
from proxy.engine.files import checked_gguf
from proxy.engine.models import get_model
from proxy.runtime.settings import DEFAULT_MODEL, Settings

log = logging.getLogger(__name__)

_CUDA_DEVICE = re.compile(r"^\s*(CUDA\d+): (.*?)(?: \(\d+ MiB.*)?$", re.MULTILINE)
_ALL_LAYERS = 999
_ON_CPU = ("--device", "none", "--gpu-layers", "0")
_LISTING_PATIENCE = 120  # seconds; CUDA's first start after a driver update is slow


@dataclass(frozen=True, slots=True)
class Launch:
    """The plan for starting an engine: which one it is, its command line, and whether it runs on the CPU."""

    engine: str
    command: tuple[str, ...]
    """The whole command line but for the address."""
    is_on_cpu: bool

    def warning_for(self, line: str) -> str | None:
        """Return what the operator should be told about a line of the engine's log."""
        if self.is_on_cpu and "system_info" in line and "SSE3 = 1" in line and "AVX" not in line:
            return (
                f"this {self.engine} is built for SSE3 alone, as conda-forge's is, and takes about twice the CPU time "
                "of a build for your processor. For a quicker one, download a release from "
                "https://github.com/ggml-org/llama.cpp/releases or compile it, and name it with --llama-server."
            )
        return None


def plan_launch(settings: Settings) -> Launch:
    """Choose the engine and the device, get the model, and return how to start it. Raises `SetupError`.

    The engine and the device are settled first, so that a mistake there shows before a long download.
    """
    engine, program = _choose_engine(settings)
    device = _choose_device(settings, engine, program)
    name = settings.model or DEFAULT_MODEL
    own_projector = _own_projector(settings, engine)
    wants_projector = engine == "llama-server" and not settings.mmproj
    model = get_model(name, settings.cache_dir, settings.revision, wants_projector)
    slots = settings.slots
    if engine == "llama-cpp-python" and slots > 1:
        log.warning("the built-in engine has one slot, so requests will queue; llama-server has more")
        slots = 1
    alias = Path(name).name.removesuffix(".gguf") if Path(name).expanduser().exists() else name
    flags: tuple[str, ...] = ("--model", str(model.weights), "--alias", alias or "default", "--jinja", *device)
    if projector := own_projector or model.projector:
        flags += ("--mmproj", str(projector), *(["--no-mmproj-offload"] if device == _ON_CPU else []))
    size = ("--ctx-size", str(settings.context_size * slots), "--parallel", str(slots))
    metrics = ("--metrics",) if engine == "llama-server" else ()
    return Launch(engine, (*program, *flags, *size, *metrics, *settings.engine_args), device == _ON_CPU)


def _own_projector(settings: Settings, engine: str) -> Path | None:
    if not settings.mmproj or settings.mmproj == "none":
        return None
    if engine != "llama-server":
        raise SetupError("mmproj: the built-in engine takes only text. Install llama-server, or leave mmproj out.")
    return checked_gguf(Path(settings.mmproj).expanduser(), f"mmproj {settings.mmproj}")


def _choose_engine(settings: Settings) -> tuple[str, tuple[str, ...]]:
    if settings.engine != "llama-cpp-python":
        if program := shutil.which(str(Path(settings.llama_server or "llama-server").expanduser())):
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
        devices = "--device", ",".join(gpus)
        if settings.gpu_layers < 0 and engine == "llama-server":
            return devices  # it fits the layers to the GPU unless it is given a number; b6441 takes them all
        return *devices, "--gpu-layers", str(_ALL_LAYERS if settings.gpu_layers < 0 else settings.gpu_layers)
    reason = f"{engine} lists no CUDA device: it was built without CUDA, or there is no NVIDIA GPU with a driver"
    if settings.device == "cuda":
        raise SetupError(f"device cuda was asked for, but {reason}")
    log.info("engine %s, device cpu%s", engine, "" if wants_cpu else f" ({reason})")
    return _ON_CPU


def _cuda_devices(engine: str, program: tuple[str, ...]) -> dict[str, str]:
    """Return the CUDA devices by name. The engine itself is asked, which covers both its build and the machine."""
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
