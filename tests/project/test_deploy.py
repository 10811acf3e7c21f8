"""The chart, in a real API server with no nodes; and the Dockerfile and the Compose file, with no Docker engine."""

import base64
import json
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from proxy import __version__
from tests.support import tools
from tests.support.chat import request_for
from tests.support.programs import CHART, program, run
from tests.support.servers import TRUESTREAM, backend, free_port, scripted, serving, wait_until

EVERYTHING = {
    "apiKeys": {"secret": "keys"},
    **{
        name: {"enabled": True}
        for name in ("ingress", "autoscaling", "podDisruptionBudget", "serviceMonitor", "prometheusRule", "dashboard")
    },
}


def operator_kind(kind):
    """The Prometheus Operator's resources, without their schemas."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    names, group = {"kind": kind, "plural": f"{kind.lower()}s"}, "monitoring.coreos.com"
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{group}"},
        "spec": {"group": group, "names": names, "scope": "Namespaced", "versions": versions},
    }


class Cluster:
    def __init__(self, folder):
        self._env = {"KUBECONFIG": str(folder / "kubeconfig"), "HOME": str(folder)}

    def kubectl(self, *arguments, stdin=None, **options):
        return run("kubectl", *arguments, stdin=stdin and json.dumps(stdin), env=self._env, **options)

    def get(self, kind, name):
        return json.loads(self.kubectl("get", kind, name, "-o", "json"))

    def install(self, release, values):
        run("helm", "upgrade", "--install", release, CHART, "-f", "-", stdin=json.dumps(values), env=self._env)
        return self.get("deployment", f"{release}-truestream")

    def is_ready(self):
        command = [program("kubectl"), "get", "namespace", "default"]
        return subprocess.run(command, capture_output=True, env=self._env).returncode == 0


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, (clients, peers, port) = tmp_path_factory.mktemp("cluster"), (free_port() for _ in range(3))
    store, peer = f"http://127.0.0.1:{clients}", f"http://127.0.0.1:{peers}"
    run("openssl", "genrsa", "-out", folder / "accounts.key", 2048)
    (folder / "tokens.csv").write_text("token,admin,admin,system:masters\n")
    server = {"server": f"https://127.0.0.1:{port}", "insecure-skip-tls-verify": True}
    kubeconfig = {
        "clusters": [{"name": "it", "cluster": server}],
        "users": [{"name": "it", "user": {"token": "token"}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    }
    (folder / "kubeconfig").write_text(
        json.dumps({"apiVersion": "v1", "kind": "Config", "current-context": "it"} | kubeconfig)
    )
    etcd = {"data-dir": folder / "etcd", "listen-client-urls": store, "advertise-client-urls": store}
    etcd |= {"listen-peer-urls": peer, "initial-advertise-peer-urls": peer, "initial-cluster": f"default={peer}"}
    api = {"etcd-servers": store, "bind-address": "127.0.0.1", "secure-port": port, "cert-dir": folder}
    api |= {"advertise-address": "127.0.0.1", "endpoint-reconciler-type": "none"}
    api |= {"token-auth-file": folder / "tokens.csv", "service-cluster-ip-range": "10.0.0.0/24"}
    api |= {f"service-account-{name}": folder / "accounts.key" for name in ("key-file", "signing-key-file")}
    api |= {"service-account-issuer": "tests"}

    with ExitStack() as stack, (folder / "log").open("w") as log:
        for name, flags in (("etcd", etcd), ("kube-apiserver", api)):
            command = [program(name), *(f"--{flag}={value}" for flag, value in flags.items())]
            stack.callback(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)).kill)
        cluster = Cluster(folder)
        wait_until(cluster.is_ready, 180)
        cluster.kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
        for kind in ("ServiceMonitor", "PrometheusRule"):
            cluster.kubectl("apply", "-f", "-", stdin=operator_kind(kind))
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        cluster.kubectl(
            "create", "secret", "generic", "keys", "--from-literal=api-keys=ours", "--from-literal=b=theirs"
        )
        yield cluster


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("volume") / "m.gguf"
    return path, scripted(path, tools.template(tools.QWEN25), {"it": "Deployed."})["it"]


def check_the_pod(cluster, deployment, folder, model):
    """It is admitted as restricted, and a gateway with its config, arguments and variables answers its probes."""
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": deployment["spec"]["template"]["spec"]}
    cluster.kubectl("create", "--dry-run=server", "-f", "-", stdin=pod)

    def mounted(text):
        return text.replace("/etc/truestream", str(folder)).replace('"/models', f'"{model[0].parent}')

    (container,), environment = pod["spec"]["containers"], {}
    (folder / "config.yaml").write_text(
        mounted(cluster.get("configmap", deployment["metadata"]["name"])["data"]["config.yaml"])
    )
    for variable in container["env"]:
        if secret := variable.get("valueFrom", {}).get("secretKeyRef"):
            environment[variable["name"]] = base64.b64decode(
                cluster.get("secret", secret["name"])["data"][secret["key"]]
            ).decode()
        elif variable["name"].startswith("TRUESTREAM"):
            environment[variable["name"]] = variable["value"]
    command = [*TRUESTREAM, *map(mounted, container["args"]), "--host", "127.0.0.1"]
    with serving(command, ready=container["readinessProbe"]["httpGet"]["path"], env=environment) as server:
        assert {server.call(container[probe]["httpGet"]["path"])[0] for probe in ("startupProbe", "livenessProbe")} == {
            200
        }
        assert server.call("/v1/chat/completions", request_for(model[1]))[0] == 401
        assert "Deployed." in server.call("/v1/chat/completions", request_for(model[1]), {"x-api-key": "ours"})[1]
        assert all(json.loads(line)["level"] for line in server.log.splitlines())


def test_in_front_of_a_service_with_every_option(cluster, model, tmp_path):
    with backend(model[0], "--api-key", "theirs") as behind:
        values = EVERYTHING | {"backend": {"url": behind.url, "apiKey": {"secret": "keys", "key": "b"}}}
        deployment = cluster.install("front", values | {"config": {"max_body_bytes": 100_000_000}})
        check_the_pod(cluster, deployment, tmp_path, model)

    kinds = "ingress,hpa,pdb,servicemonitor,prometheusrule,service,serviceaccount,configmap"
    found = json.loads(cluster.kubectl("get", kinds, "-l", "app.kubernetes.io/instance=front", "-o", "json"))["items"]
    by_kind = {item["kind"]: item for item in found}
    assert len(found) == 9
    labels = deployment["spec"]["template"]["metadata"]["labels"].items()
    assert labels >= by_kind["Service"]["spec"]["selector"].items()
    assert labels >= by_kind["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"].items()
    monitor = by_kind["ServiceMonitor"]["spec"]
    assert by_kind["Service"]["metadata"]["labels"].items() >= monitor["selector"]["matchLabels"].items()
    assert monitor["endpoints"][0]["authorization"]["credentials"] == {"name": "keys", "key": "api-keys"}
    assert json.loads(cluster.get("configmap", "front-truestream-dashboard")["data"]["truestream.json"])["panels"]
    (tmp_path / "rules.yaml").write_text(rules := yaml.dump(by_kind["PrometheusRule"]["spec"], width=999))
    run("promtool", "check", "rules", tmp_path / "rules.yaml")
    assert 'up{namespace="default", job="front-truestream"}' in rules

    def checksum(found):
        return found["spec"]["template"]["metadata"]["annotations"]["checksum/config"]

    assert checksum(cluster.install("front", values)) != checksum(deployment)


def test_with_a_managed_model(cluster, model, tmp_path):
    values = {
        "model": {"name": "/models/m.gguf"},
        "apiKeys": {"secret": "keys"},
        "config": {"engine_args": ["-fa", "off"]},
    }
    deployment = cluster.install("managed", values | {"env": {"TRUESTREAM_LLAMA_SERVER": tools.llama_server()}})
    check_the_pod(cluster, deployment, tmp_path, model)
    assert deployment["spec"]["template"]["spec"]["containers"][0]["image"] == f"truestream:{__version__}-cpu"
    assert cluster.get("pvc", "managed-truestream")["spec"]["accessModes"] == ["ReadWriteOnce"]

    on_gpu = cluster.install("gpu", {"model": {"name": "owner/name", "gpus": 2, "volume": {"persistent": False}}})
    (container,) = on_gpu["spec"]["template"]["spec"]["containers"]
    assert (container["resources"]["limits"], container["image"][-5:]) == ({"nvidia.com/gpu": "2"}, "-cuda")
    assert json.loads(cluster.get("configmap", "gpu-truestream")["data"]["config.yaml"])["device"] == "cuda"


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ("replicas=2", "replicas"),
        ("model.gpus=-1", "gpus"),
        ("config.api_keys=secret", "api_keys"),
        ("config.store=redis://:secret@valkey", "store"),
        ("backend.url=llama:8080", "url"),
        ("backend.url=", "set model.name, backend.url or config.models"),
    ],
)
def test_a_wrong_value_is_named(wrong, named):
    assert named in run("helm", "template", CHART, "--set", wrong, succeeds=False)


@pytest.mark.parametrize(
    ("given", "source"),
    [("store.secret=valkey", {"secretKeyRef": {"name": "valkey", "key": "url"}}), ("store=null", None)],
)
def test_the_url_of_the_store_comes_from_a_secret(given, source):
    """The values of a release that is upgraded with --reuse-values have no `store`."""
    text = run("helm", "template", CHART, "--set", f"{given},replicaCount=2", "-s", "templates/deployment.yaml")
    (container,) = yaml.safe_load(text)["spec"]["template"]["spec"]["containers"]
    assert {each["name"]: each.get("valueFrom") for each in container["env"]}.get("TRUESTREAM_STORE") == source


def test_the_chart_and_the_dockerfile_pass_their_linters():
    run("helm", "lint", "--strict", CHART, "--kube-version", "1.34.0", "-f", "-", stdin=json.dumps(EVERYTHING))
    run("hadolint", tools.ROOT / "Dockerfile")


def test_the_compose_file_is_valid_and_its_files_exist(tmp_path):
    folder = tools.ROOT / "deploy" / "compose"
    services = json.loads(run("docker-compose", "-f", folder / "compose.yaml", "config", "--format", "json"))[
        "services"
    ]
    assert re.search(
        rf"^FROM .* AS {services['truestream']['build']['target']}$", (tools.ROOT / "Dockerfile").read_text(), re.M
    )
    for service in services.values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        for mount in (mount for mount in service["volumes"] if mount["type"] == "bind"):
            (tmp_path / mount["target"].rpartition("/")[2]).write_text(Path(mount["source"]).read_text())
    assert "7 rules found" in run("promtool", "check", "config", tmp_path / "prometheus.yml")
