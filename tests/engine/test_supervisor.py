"""The managed backend, with real processes."""

import os
import platform
import shlex
import signal
import socket
import subprocess

import openai
import psutil
import pytest

from proxy.core.errors import SetupError
from proxy.engine import plan_launch
from proxy.runtime.settings import Settings
from tests.support import tools
from tests.support.chat import ask, request_for, whole
from tests.support.servers import TRUESTREAM, Server, gateway, scripted, wait_until

ENGINES = [tools.NEWEST, "built-in"]
ENDLESS = {"max_tokens": 15000, "logit_bias": {str(ord("x")): 1e12}}
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
CUE = "[[say 0]]"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("a folder") / "tiny $(model).gguf"
    assert scripted(path, CHATML, {"it": [b"Hi ", b"x" * 40]}) == {"it": CUE}
    return path


def managed(model, engine, *flags):
    return gateway("--model", model, *tools.engine_flags(engine), *flags)


def engine_of(server):
    children = psutil.Process(server.process.pid).children()
    (child,) = (each for each in children if not any("proxy.runtime.offload.worker" in word for word in each.cmdline()))
    return child


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def failure_of(*flags, port=0):
    command = [*TRUESTREAM, "serve", *map(str, ("--port", port, *flags))]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    return result.stderr


def program(folder, body):
    path = folder / "llama-server"
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize("engine", [*tools.BUILDS, "built-in"])
def test_the_engine_starts_with_its_settings_on_a_private_port(model, engine):
    with managed(model, engine, "--context-size", "512", "--slots", "2", "--engine-args", "--threads 1") as server:
        assert ask(server, CUE).content == "Hi " + "x" * 40
        assert [listed.id for listed in server.client.models.list()] == ["tiny $(model)"]
        with pytest.raises(openai.BadRequestError, match="maximum context length is 512 tokens"):
            server.client.chat.completions.create(**request_for("x" * 600))
        assert whole(server, request_for(CUE, **ENDLESS)).finish == "length"

        child = engine_of(server)
        assert "--threads 1" in " ".join(child.cmdline())
        (address,) = (link.laddr for link in child.net_connections() if link.status == psutil.CONN_LISTEN)
        assert address.ip == "127.0.0.1"
        assert Server(None, address.port, None).call("/props")[0] == 401
        assert "device cpu" in server.log or "device CUDA" in server.log


def test_a_side_request_does_not_wait_for_a_long_answer(model):
    with managed(model, tools.NEWEST) as server:
        stream = server.client.chat.completions.create(**request_for(CUE, **ENDLESS), stream=True)
        next(stream)
        assert ask(server, CUE).content.startswith("Hi")
        assert server.json("/truestream/status")["backends"][0]["models"][0]["busy"] == 1
        stream.close()


@pytest.mark.parametrize("engine", ENGINES)
def test_a_killed_engine_ends_the_stream_in_an_error_and_is_restarted_with_back_off(model, engine):
    with managed(model, engine) as server:
        for _ in range(2):
            stream = server.client.chat.completions.create(**request_for(CUE, **ENDLESS), stream=True)
            next(stream)
            engine_of(server).kill()
            with pytest.raises(openai.APIError, match="backend"):
                list(stream)
            assert ask(server, CUE).content.startswith("Hi")
        assert server.metric("truestream_backend_restarts_total") == 2
        assert "restarted in 0.25 s: it was killed by signal 9" in server.log
        assert "restarted in 0.5 s" in server.log


def test_a_request_waits_for_the_restart_of_an_engine_whose_death_is_not_known_yet(model, tmp_path):
    lingering = program(tmp_path, f'{tools.llama_server()} "$@"\ncase "$*" in *--port*) sleep 1;; esac')
    with gateway("--model", model, "--llama-server", lingering) as server:
        (real,) = (child for child in engine_of(server).children() if child.net_connections())
        real.kill()
        wait_until(lambda: is_gone(real))
        assert ask(server, CUE).content.startswith("Hi")


def test_an_engine_that_fails_to_restart_is_tried_until_it_does(model, tmp_path):
    broken = tmp_path / "broken"
    wrapper = program(tmp_path, f'[ -e {broken} ] && echo no memory && exit 3\nexec {tools.llama_server()} "$@"')
    with gateway("--model", model, "--llama-server", wrapper) as server:
        broken.touch()
        engine_of(server).kill()
        wait_until(lambda: "exited with 3. Its last lines:\n  no memory" in server.log)
        assert (server.call("/readyz")[0], server.call("/healthz")[0]) == (503, 200)
        broken.unlink()
        wait_until(lambda: server.call("/readyz")[0] == 200)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
@pytest.mark.parametrize("engine", [*ENGINES, "wrapper"])
def test_no_orphan_is_left(model, engine, number, tmp_path):
    if engine == "wrapper":  # without exec, so that the server is a grandchild
        flags = ["--llama-server", program(tmp_path, f'{shlex.quote(tools.llama_server())} "$@"')]
    else:
        flags = tools.engine_flags(engine)
    with gateway("--model", model, *flags) as server:
        family = psutil.Process(server.process.pid).children(recursive=True)
        assert family
        os.killpg(server.process.pid, number)
        assert server.process.wait(30) == (-number if number == signal.SIGKILL else 0)
        wait_until(lambda: all(map(is_gone, family)), patience=10)
        assert "Traceback" not in server.log


def test_the_built_in_engine_stops_generating_for_a_client_that_leaves(model):
    with managed(model, "built-in") as server:
        with server.client.chat.completions.create(**request_for(CUE, **ENDLESS), stream=True) as stream:
            next(stream), next(stream)
        # What the engine had written stays in its cache, where a prompt that goes on from there finds it.
        begun = [{"role": "user", "content": CUE}, {"role": "assistant", "content": "x" * 8000}]
        usage = server.client.chat.completions.create(**request_for(begun, max_tokens=1)).usage
        assert 0 < usage.prompt_tokens_details.cached_tokens < 4000


def test_the_built_in_engine_survives_a_grammar_that_does_not_parse(model):
    with managed(model, "built-in") as server:
        for stream in (False, True):
            with pytest.raises(openai.BadRequestError, match="grammar"):
                server.client.chat.completions.create(**request_for(CUE), stream=stream, extra_body={"grammar": "r ::"})
        assert ask(server, CUE, mirostat=2).content.startswith("Hi")
        assert ask(server, CUE, dry_multiplier=0.8, ignore_eos=True, max_tokens=9).finish == "length"
        assert server.metric("truestream_backend_restarts_total") == 0


def test_no_last_line_of_an_engine_is_lost(model, tmp_path):
    (program := tmp_path / "engine").write_text("#!/bin/sh\nseq 5000\nprintf 'The cause.'\nexit 1\n")
    program.chmod(0o755)
    assert "4999\n  5000\n  The cause." in failure_of("--model", model, "--llama-server", program, "--device", "cpu")


@pytest.mark.parametrize("engine", ["b8646", "built-in"])
def test_an_engine_that_cannot_start_says_why(model, engine, tmp_path):
    """b9222 is left out: it exits without waiting for the thread that writes its log, and so can lose the lines."""
    flags = tools.engine_flags(engine)
    (tmp_path / "cut.gguf").write_bytes(model.read_bytes()[:100_000])
    assert "not within the file bounds" in failure_of("--model", tmp_path / "cut.gguf", *flags)
    assert "--no-such-flag" in failure_of("--model", model, "--engine-args=--no-such-flag", *flags)


@pytest.mark.parametrize("engine", ENGINES)
def test_cuda_without_a_gpu_is_an_error(model, engine, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "lists no CUDA device" in failure_of("--model", model, "--device", "cuda", *tools.engine_flags(engine))


def test_a_port_that_is_taken_is_an_error(model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"cannot listen on 127.0.0.1 port {port}" in failure_of(
            "--model", model, *tools.engine_flags(ENGINES[0]), port=port
        )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="SSE3 is of x86")
@pytest.mark.parametrize("engine", ENGINES)
def test_a_build_for_sse3_alone_is_pointed_out(model, engine):
    with managed(model, engine) as server:
        assert server.log.count("is built for SSE3 alone") == (engine != "built-in")


class TestChoices:
    """A stand-in lists the devices, since the tests must run without a GPU."""

    LISTING = "Available devices:\n  CUDA0: NVIDIA H100 (81079 MiB, 80551 MiB free)\n  BLAS: MKL (0 MiB, 0 MiB free)"

    @pytest.mark.parametrize(
        ("settings", "flags", "said"),
        [
            ({}, "--jinja --ctx-size 32768 --parallel 2", "device CUDA0 (NVIDIA H100)\n"),
            ({"device": "cuda", "gpu_layers": 20}, "--device CUDA0 --gpu-layers 20", "device CUDA0"),
            ({"device": "cpu", "gpu_layers": 20}, "--device none --gpu-layers 0", "device cpu"),
        ],
    )
    def test_the_device(self, model, tmp_path, monkeypatch, caplog, settings, flags, said):
        program(tmp_path, f"echo '{self.LISTING}'")
        monkeypatch.setenv("PATH", str(tmp_path))
        caplog.set_level("INFO")
        launch = plan_launch(Settings(model=str(model), **settings))
        assert (launch.engine, flags in " ".join(launch.command), said in caplog.text) == ("llama-server", True, True)

    @pytest.mark.parametrize("name", ["MTL0", "Metal", "ROCm0", "Vulkan1", "SYCL0", "GPUOpenCL", "BLAS"])
    def test_any_gpu_is_used_unless_cuda_is_asked_for(self, model, tmp_path, name):
        listing = f"  Device 0: a log line\nAvailable devices:\n  {name}: A chip (rev 2) (8192 MiB, 8000 MiB free)"
        settings = {"model": str(model), "llama_server": program(tmp_path, f"echo '{listing}'")}
        launch = plan_launch(Settings(**settings))
        assert launch.is_on_cpu == ("--device" in launch.command) == (name == "BLAS")
        with pytest.raises(SetupError, match="lists no CUDA device"):
            plan_launch(Settings(**settings, device="cuda"))

    def test_without_llama_server_the_built_in_engine_is_next(self, model, tmp_path, monkeypatch):
        tools.engine_flags("built-in")
        monkeypatch.setenv("PATH", str(tmp_path))
        assert plan_launch(Settings(model=str(model))).engine == "llama-cpp-python"
        with pytest.raises(SetupError, match="llama-server is not on PATH"):
            plan_launch(Settings(model=str(model), engine="llama-server"))
        monkeypatch.setattr("proxy.engine.launch.find_spec", lambda _: None)
        with pytest.raises(SetupError, match="no engine is installed"):
            plan_launch(Settings(model=str(model)))

    def test_a_projector_that_cannot_be_used(self, model, tmp_path):
        engine = program(tmp_path, "true")
        for projector, reason in ((engine, "not a GGUF file"), (str(tmp_path / "nothing"), "No such file")):
            with pytest.raises(SetupError, match=f"mmproj {projector}: {reason}"):
                plan_launch(Settings(model=str(model), llama_server=engine, mmproj=projector))
        tools.engine_flags("built-in")
        with pytest.raises(SetupError, match="the built-in engine takes only text"):
            plan_launch(Settings(model=str(model), engine="llama-cpp-python", device="cpu", mmproj=str(model)))

    def test_a_program_that_does_not_run(self, model, tmp_path):
        with pytest.raises(SetupError, match="is not a program"):
            plan_launch(Settings(model=str(model), llama_server=str(tmp_path / "nothing")))
        with pytest.raises(SetupError, match=r"libcuda\.so\.1 is missing"):
            plan_launch(
                Settings(model=str(model), llama_server=program(tmp_path, "echo libcuda.so.1 is missing; exit 127"))
            )
