"""The programs that deployments use: those in .tools, or else on PATH."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.tools import ROOT, require

CHART = ROOT / "deploy" / "helm"


def program(name):
    ours = (ROOT / ".tools" / folder / "bin" for folder in ("deploy", "prometheus", "chromium", "valkey", "otel-tui"))
    folders = [*ours, Path(sys.executable).parent, os.environ["PATH"]]
    require(found := shutil.which(name, path=os.pathsep.join(map(str, folders))), name)
    return found


def chromium_in(playwright, *flags):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    return playwright.chromium.launch(executable_path=program("chromium"), args=[*quiet, *flags])


def run(name, *arguments, stdin=None, succeeds=True, env=None):
    """Its output, or its complaint where it is meant to fail."""
    command, environment = [program(name), *map(str, arguments)], os.environ | (env or {})
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120, env=environment)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout if succeeds else done.stderr
