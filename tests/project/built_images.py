"""The images that scripts/build-images has built, each as a container's first process. `make test-images` runs this."""

import json
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from tests.support import tools
from tests.support.chat import Answer, ask
from tests.support.servers import free_port, scripted, serving, wait_until

IMAGES = tools.ROOT / ".tools" / "images"
_ENTER = """root=$1 user=$2; shift 2
mount --bind "$root/" "$root/" && mount --rbind /dev "$root/dev" && mount -t proc proc "$root/proc" &&
mount -t tmpfs tmp "$root/tmp" && mount -o remount,bind,ro "$root/" &&
exec chroot --userspec="$user" "$root" env -i "$@"
"""


def config_of(target):
    return json.loads((IMAGES / f"{target}.json").read_text())["Docker"]["config"]


def inside(target, *command):
    """The command that runs one in an image, as its user, with its variables, and with a root that is read-only."""
    config, namespaces = config_of(target), ["unshare", "--mount", "--pid", "--kill-child"]
    return [
        *namespaces,
        "sh",
        "-c",
        _ENTER,
        "sh",
        (IMAGES / target).resolve(),
        config["User"],
        *config["Env"],
        *command,
    ]


def serve(target, *flags):
    config = config_of(target)
    return inside(target, *config["Entrypoint"], *config["Cmd"], "--host", "127.0.0.1", *flags)


@contextmanager
def started(target, *flags):
    """The process outside, and the image's own once it has begun to import the gateway."""
    with subprocess.Popen([*serve(target, *flags), "--port", str(free_port())]) as outer:
        try:
            (first,) = wait_until(psutil.Process(outer.pid).children)
            wait_until(lambda: "/opt/truestream/lib" in Path(f"/proc/{first.pid}/maps").read_text())
            yield outer, first
        finally:
            outer.kill()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.gguf"
    cue = scripted(path, tools.template(tools.QWEN35), {"it": "Hm.\n</think>\n\nBuilt."})["it"]
    shutil.copy(path, IMAGES / "cpu" / "models")
    return ["--model", "/models/m.gguf", "--engine-args", "-fa off"], cue


def test_a_request_comes_through_both_images_and_each_is_healthy(model):
    flags, cue = model
    with (
        serving(serve("cpu", *flags), ready="/readyz") as cpu,
        serving(serve("gateway", "--backend", cpu.url), ready="/readyz") as gateway,
    ):
        for target, server in (("cpu", cpu), ("gateway", gateway)):
            assert ask(server, cue) == Answer("Built.", "Hm.")
            _, *check = config_of(target)["Healthcheck"]["Test"]
            subprocess.run(inside(target, f"TRUESTREAM_PORT={server.port}", *check), check=True)


@pytest.mark.parametrize("delay", [0, 0.3, 0.6, 1, 2])
@pytest.mark.parametrize("target", ["gateway", "cpu"])
def test_a_sigterm_during_the_start_ends_it(model, target, delay):
    with started(target, *(model[0] if target == "cpu" else ["--backend", "http://127.0.0.1:1"])) as (outer, first):
        time.sleep(delay)
        first.terminate()
        assert outer.wait(30) in (0, 128 + signal.SIGTERM)
