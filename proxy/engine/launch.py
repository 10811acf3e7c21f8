"""From the settings to the engine's command line. The built-in engine takes llama-server's flags."""

import logging
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from proxy.core.errors import SetupError
from proxy.engine.files import checked_gguf
from proxy.engine.models import get_model
from proxy.runtime.settings import DEFAULT_MODEL, Settings

log = logging.getLogger(__name__)

_DEVICE = re.compile(r"^ +(\w+): (.*?)(?: \(\d+ MiB.*)?$", re.MULTILINE)
_NO_GPUS = ("BLAS", "CPU", "AMX", "ZenDNN", "zDNN")  # these only speed up the CPU
_ABOUT_DRAFTS = re.compile(r"--spec-|--.*draft|-md$|-hfr?d$|LLAMA_ARG_.*(SPEC_|DRAFT)")
_DRAFTS_WELL = "--spec-ngram-mod-"  # builds from before these flags count a draft early, and so cut answers short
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
        log.info("the built-in engine has one slot, so requests will queue; llama-server has more")
        slots = 1
    alias = Path(name).name.removesuffix(".gguf") if Path(name).expanduser().exists() else name
    flags: tuple[str, ...] = ("--model", str(model.weights), "--alias", alias or "default", "--jinja", *device)
    if projector := own_projector or model.projector:
        flags += ("--mmproj", str(projector), *(["--no-mmproj-offload"] if device == _ON_CPU else []))
    # Each slot has a context of its own. When one that they share is full, llama-server fails every open request.
    size = ("--ctx-size", str(settings.context_size * slots), "--parallel", str(slots))
    own = ("--metrics", *_drafting(settings, program)) if engine == "llama-server" else ()
    return Launch(engine, (*program, *flags, *size, *own, *settings.engine_args), device == _ON_CPU)


def _drafting(settings: Settings, program: tuple[str, ...]) -> tuple[str, ...]:
    """Return the flags that let the engine draft from its prompt, unless the operator has chosen how it drafts."""
    if any(map(_ABOUT_DRAFTS.match, (*settings.engine_args, *os.environ))):
        return ()
    with suppress(SetupError):  # if the program is broken, its start will say so
        if _DRAFTS_WELL in _output_of("llama-server", program, "--help"):
            return ("--spec-type", "ngram-mod")
    return ()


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
    if settings.device == "cpu" or settings.gpu_layers == 0:
        log.info("engine %s, device cpu", engine)
        return _ON_CPU
    gpus = _gpus(engine, program)
    if settings.device == "cuda":
        gpus = {name: about for name, about in gpus.items() if name.startswith("CUDA")}
    if gpus:
        log.info("engine %s, device %s", engine, ", ".join(f"{name} ({about})" for name, about in gpus.items()))
        return _on_gpus(settings, engine, list(gpus))
    reason = "it was built for the CPU alone, or there is no GPU with a driver"
    if settings.device == "cuda":
        raise SetupError(f"device cuda was asked for, but {engine} lists no CUDA device: {reason}")
    log.info("engine %s, device cpu (it lists no GPU: %s)", engine, reason)
    return _ON_CPU


def _on_gpus(settings: Settings, engine: str, names: list[str]) -> tuple[str, ...]:
    """Return the flags for running on GPUs. Left alone, llama-server chooses among them, and fits the layers to them.

    It prefers a card to a built-in GPU, and takes a card only once that both CUDA and Vulkan list.
    """
    chooses_itself = engine == "llama-server"
    flags: tuple[str, ...] = ()
    if settings.device == "cuda" or not chooses_itself:
        flags += ("--device", ",".join(names))
    if settings.gpu_layers > 0:
        return *flags, "--gpu-layers", str(settings.gpu_layers)
    return flags if chooses_itself else (*flags, "--gpu-layers", str(_ALL_LAYERS))


def _gpus(engine: str, program: tuple[str, ...]) -> dict[str, str]:
    """Return the GPUs by name. The engine itself is asked, which covers both its build and the machine."""
    devices = _DEVICE.findall(_output_of(engine, program, "--list-devices").partition("Available devices:")[2])
    return {name: about for name, about in devices if not name.startswith(_NO_GPUS)}


def _output_of(engine: str, program: tuple[str, ...], flag: str) -> str:
    try:
        listing = subprocess.run(
            [*program, flag],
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
    return listing.stdout
