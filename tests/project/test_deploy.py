"""The chart, in a real API server with no nodes; and the Dockerfile and the Compose file, with no Docker engine."""

import base64
import json
import re
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
import yaml

from proxy import __version__
from proxy.runtime.settings.definitions import NEED_RESTART
from proxy.runtime.settings.loading import load_settings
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
    "httpRoute": {"enabled": True, "parentRefs": [{"name": "edge"}], "hostnames": ["llm.example.org"]},
    "networkPolicy": {"enabled": True, "egress": [{"to": [{"podSelector": {}}]}]},
    "annotations": {"a": "workload"},
    "service": {"annotations": {"a": "service"}},
    "serviceAccount": {"annotations": {"a": "account"}},
    "envFrom": [{"configMapRef": {"name": "more", "optional": True}}],
    "priorityClassName": "system-cluster-critical",
    "topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}],
    "initContainers": [
        {
            "name": "first",
            "image": "any",
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
    ],
    "extraObjects": [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "{{ .Release.Name }}-extra"}}],
}
CUSTOM_KINDS = [
    ("ServiceMonitor", "monitoring.coreos.com", "v1"),
    ("PrometheusRule", "monitoring.coreos.com", "v1"),
    ("HTTPRoute", "gateway.networking.k8s.io", "v1"),
    ("ScaledObject", "keda.sh", "v1alpha1"),
]


def custom_kind(kind, group, version):
    """The resources of an operator, without their schemas."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    names = {"kind": kind, "plural": f"{kind.lower()}s"}
    annotations = {"api-approved.kubernetes.io": "unapproved"} if group.endswith("k8s.io") else {}
    versions = [{"name": version, "served": True, "storage": True, "schema": schema}]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{group}", "annotations": annotations},
        "spec": {"group": group, "names": names, "scope": "Namespaced", "versions": versions},
    }


class Cluster:
    def __init__(self, folder):
        self._env = {"KUBECONFIG": str(folder / "kubeconfig"), "HOME": str(folder)}

    def kubectl(self, *arguments, stdin=None, **options):
        return run("kubectl", *arguments, stdin=stdin and json.dumps(stdin), env=self._env, **options)

    def get(self, kind, name):
        return json.loads(self.kubectl("get", kind, name, "-o", "json"))

    def install(self, release, values, *flags, kind="deployment"):
        run("helm", "upgrade", "--install", release, CHART, *flags, "-f", "-", stdin=json.dumps(values), env=self._env)
        return self.get(kind, f"{release}-truestream")

    def secret(self, name, key):
        return base64.b64decode(self.get("secret", name)["data"][key]).decode()

    def files_of(self, volume):
        """What a kubelet would put into a volume, by path."""
        if source := volume.get("configMap"):
            return self.get("configmap", source["name"])["data"]
        secrets = [each["secret"] for each in volume.get("projected", {}).get("sources", ())]
        return {item["path"]: self.secret(each["name"], item["key"]) for each in secrets for item in each["items"]}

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
        for kind in CUSTOM_KINDS:
            cluster.kubectl("apply", "-f", "-", stdin=custom_kind(*kind))
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        cluster.kubectl(
            "create", "secret", "generic", "keys", "--from-literal=api-keys=ours,second", "--from-literal=b=theirs"
        )
        yield cluster


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("volume") / "m.gguf"
    return path, scripted(path, tools.template(tools.QWEN25), {"it": "Deployed."})["it"]


@contextmanager
def running(cluster, workload, folder, model):
    """The pod is admitted as restricted, and a gateway with its files, arguments and variables answers its probes."""
    spec = workload["spec"]["template"]["spec"]
    claims = [each["metadata"]["name"] for each in workload["spec"].get("volumeClaimTemplates", ())]
    spec = spec | {"volumes": spec["volumes"] + [{"name": name, "emptyDir": {}} for name in claims]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}
    cluster.kubectl("create", "--dry-run=server", "-f", "-", stdin=pod)

    def mounted(text):
        return text.replace("/etc/truestream", f"{folder}/etc/truestream").replace('"/models', f'"{model[0].parent}')

    (container,), volumes = spec["containers"], {volume["name"]: volume for volume in spec["volumes"]}
    for mount in container["volumeMounts"]:
        for name, text in cluster.files_of(volumes[mount["name"]]).items():
            (file := Path(mounted(mount["mountPath"]), name)).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(mounted(text))
    environment = {each["name"]: each["value"] for each in container["env"] if each["name"].startswith("TRUESTREAM")}
    command = [*TRUESTREAM, *map(mounted, container["args"]), "--host", "127.0.0.1"]
    with serving(command, ready=container["readinessProbe"]["httpGet"]["path"], env=environment) as server:
        assert {server.call(container[probe]["httpGet"]["path"])[0] for probe in ("startupProbe", "livenessProbe")} == {
            200
        }
        assert server.call("/v1/chat/completions", request_for(model[1]))[0] == 401
        assert "Deployed." in server.call("/v1/chat/completions", request_for(model[1]), {"x-api-key": "ours"})[1]
        assert all(json.loads(line)["level"] for line in server.log.splitlines())
        yield server


def checksum(workload):
    return workload["spec"]["template"]["metadata"]["annotations"]["checksum/config"]


def test_in_front_of_a_service_with_every_option(cluster, model, tmp_path):
    with backend(model[0], "--api-key", "theirs") as behind:
        values = EVERYTHING | {"backend": {"url": behind.url, "apiKey": {"secret": "keys", "key": "b"}}}
        values |= {"dialects": {"own": {"detect": {"all": ["<tools>"]}, "calls": "hermes"}}}
        values |= {"chatTemplates": {"own": tools.template(tools.QWEN25)}}
        config = {
            "max_body_bytes": 100_000_000,
            "dialect": "own",
            "chat_template": "/etc/truestream/templates/own.jinja",
        }
        deployment = cluster.install("front", values | {"config": config})
        credentials = cluster.get("servicemonitor", "front-truestream")["spec"]["endpoints"][0]["authorization"]
        scraper = {"Authorization": f"Bearer {cluster.secret(**credentials['credentials'])}"}
        with running(cluster, deployment, tmp_path, model) as server:
            assert [server.call(path, None, scraper)[0] for path in ("/metrics", "/v1/models")] == [200, 401]
            assert "dialect own" in server.log
            assert (tmp_path / "etc/truestream/templates/own.jinja").read_text() == tools.template(tools.QWEN25)
            (tmp_path / "etc/truestream-secrets/api_keys").write_text("rotated")
            wait_until(lambda: server.call("/v1/models", None, {"x-api-key": "rotated"})[0] == 200)

    kinds = "ingress,hpa,pdb,servicemonitor,prometheusrule,service,serviceaccount,configmap,httproute,networkpolicy"
    found = json.loads(cluster.kubectl("get", kinds, "-l", "app.kubernetes.io/instance=front", "-o", "json"))["items"]
    by_kind = {item["kind"]: item for item in found}
    assert len(found) == 11
    labels = deployment["spec"]["template"]["metadata"]["labels"].items()
    assert labels >= by_kind["Service"]["spec"]["selector"].items()
    assert labels >= by_kind["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"].items()
    monitor = by_kind["ServiceMonitor"]["spec"]
    assert by_kind["Service"]["metadata"]["labels"].items() >= monitor["selector"]["matchLabels"].items()
    pod, policy = deployment["spec"]["template"]["spec"], by_kind["NetworkPolicy"]["spec"]
    for selector in (policy["podSelector"], pod["topologySpreadConstraints"][0]["labelSelector"]):
        assert selector == deployment["spec"]["selector"]
    assert (policy["policyTypes"], len(policy["egress"])) == (["Ingress", "Egress"], 2)
    assert by_kind["HTTPRoute"]["spec"]["rules"][0]["backendRefs"] == [{"name": "front-truestream", "port": 8000}]
    annotated = deployment, by_kind["Service"], by_kind["ServiceAccount"]
    assert [each["metadata"]["annotations"]["a"] for each in annotated] == ["workload", "service", "account"]
    assert (pod["priorityClassName"], pod["initContainers"][0]["name"]) == ("system-cluster-critical", "first")
    assert pod["containers"][0]["envFrom"] == EVERYTHING["envFrom"]
    assert cluster.get("configmap", "front-extra")
    assert json.loads(cluster.get("configmap", "front-truestream-dashboard")["data"]["truestream.json"])["panels"]
    (tmp_path / "rules.yaml").write_text(rules := yaml.dump(by_kind["PrometheusRule"]["spec"], width=999))
    run("promtool", "check", "rules", tmp_path / "rules.yaml")
    assert 'up{namespace="default", job="front-truestream"}' in rules

    assert checksum(cluster.install("front", values)) != checksum(deployment)
    assert scraper["Authorization"].endswith(cluster.secret(**credentials["credentials"]))


def test_with_live_config_only_what_needs_a_restart_replaces_the_pods(cluster):
    values = {"liveConfig": True, "readyWithoutBackend": True, "backend": {"url": "dns+http://llama-pods:8080"}}
    first, live, stale = (
        cluster.install("live", values | {"config": each}) for each in ({}, {"retries": 1}, {"slots": 2})
    )
    files = {"dialects": {"own": {"calls": "hermes"}}, "chatTemplates": {"own": "{{ messages }}"}}
    assert cluster.install("live", values | files)["spec"]["template"] == first["spec"]["template"]
    assert first["spec"]["template"] == live["spec"]["template"] != stale["spec"]["template"]
    assert first["spec"]["template"]["spec"]["containers"][0]["readinessProbe"]["httpGet"]["path"] == "/healthz"
    picked = re.search(r"pick \(fromJson \$config\) (.*?) \|", (CHART / "templates" / "_helpers.tpl").read_text())[1]
    assert picked.replace('"', "").split() == list(NEED_RESTART)


def test_with_a_managed_model(cluster, model, tmp_path):
    values = {
        "model": {"name": "/models/m.gguf"},
        "apiKeys": {"secret": "keys"},
        "config": {"engine_args": ["-fa", "off"]},
    }
    deployment = cluster.install("managed", values | {"env": {"TRUESTREAM_LLAMA_SERVER": tools.llama_server()}})
    with running(cluster, deployment, tmp_path, model) as server:
        assert server.call("/v1/models", None, {"x-api-key": "second"})[0] == 200
    assert deployment["spec"]["template"]["spec"]["containers"][0]["image"] == f"truestream:{__version__}-cpu"
    assert cluster.get("pvc", "managed-truestream")["spec"]["accessModes"] == ["ReadWriteOnce"]

    on_gpu = cluster.install("gpu", {"model": {"name": "owner/name", "gpus": 2, "volume": {"persistent": False}}})
    (container,) = on_gpu["spec"]["template"]["spec"]["containers"]
    assert (container["resources"]["limits"], container["image"][-5:]) == ({"nvidia.com/gpu": "2"}, "-cuda")
    assert json.loads(cluster.get("configmap", "gpu-truestream")["data"]["config.json"])["device"] == "cuda"


def test_several_managed_pods_get_a_volume_each_and_the_shared_one_is_kept(cluster):
    values = {"model": {"name": "owner/name", "gpus": 1}}
    assert cluster.install("grown", values)["spec"]["strategy"]["type"] == "Recreate"
    rolling = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
    assert cluster.install("grown", values | {"strategy": rolling})["spec"]["strategy"] == rolling

    spec = cluster.install("grown", values | {"autoscaling": {"enabled": True}}, kind="statefulset")["spec"]
    assert [each["metadata"]["name"] for each in spec["volumeClaimTemplates"]] == ["models"]
    assert spec["updateStrategy"]["type"] == "RollingUpdate"
    assert cluster.get("hpa", "grown-truestream")["spec"]["scaleTargetRef"]["kind"] == "StatefulSet"
    assert cluster.get("service", spec["serviceName"])["spec"]["clusterIP"] == "None"
    assert "deletionTimestamp" not in cluster.get("pvc", "grown-truestream")["metadata"]


def test_turning_a_scaler_on_keeps_the_pods_that_there_are(cluster):
    cluster.install("scaled", {"replicaCount": 3})
    for values in ({"autoscaling": {"enabled": True}}, {"replicaCount": None}):
        assert cluster.install("scaled", values)["spec"]["replicas"] == 3
    cluster.kubectl("scale", "deployment", "scaled-truestream", "--replicas", 4)
    assert cluster.install("scaled", {"autoscaling": {"enabled": True}})["spec"]["replicas"] == 4


def rendered(release, given):
    return {each["kind"]: each for each in yaml.safe_load_all(run("helm", "template", release, CHART, "--set", given))}


@pytest.mark.parametrize(("given", "kind", "length"), [("model.name=a/b", "StatefulSet", 52), ("", "Deployment", 53)])
def test_a_long_name_leaves_room_for_a_stateful_sets_label(given, kind, length):
    found = rendered("r" * 42, f"autoscaling.enabled=true,{given}")
    name = found[kind]["metadata"]["name"]
    assert (len(name), found["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]["name"]) == (length, name)


@pytest.mark.parametrize(
    ("given", "kind"),
    [("", "Resource"), ("model.name=a/b", "Pods"), ("model.name=a/b,resources.requests.cpu=8", "Resource")],
)
def test_a_managed_model_is_not_scaled_by_the_gateways_small_cpu_request(given, kind):
    (metric,) = rendered("r", f"autoscaling.enabled=true,{given}")["HorizontalPodAutoscaler"]["spec"]["metrics"]
    assert metric["type"] == kind


def test_a_pod_listens_on_the_addresses_of_both_families():
    assert json.loads(rendered("r", "")["ConfigMap"]["data"]["config.json"])["host"] == "::"
    assert set(re.findall(r"TRUESTREAM_HOST=(\S+)", (tools.ROOT / "Dockerfile").read_text())) == {"::"}


def test_the_cuda_image_looks_for_the_driver_where_gke_mounts_it():
    assert ":/usr/local/nvidia/lib64" in re.search(r"LD_LIBRARY_PATH=(\S+)", (tools.ROOT / "Dockerfile").read_text())[1]


def test_the_example_for_keda(cluster, model, tmp_path):
    values = {"model": {"name": "/models/m.gguf", "gpus": 0}, "apiKeys": {"secret": "keys"}}
    values |= {"config": {"engine_args": ["-fa", "off"]}, "env": {"TRUESTREAM_LLAMA_SERVER": tools.llama_server()}}
    example = "-f", tools.ROOT / "deploy" / "examples" / "keda.yaml"
    workload = cluster.install("keda", values, *example, kind="statefulset")
    scaler = cluster.get("scaledobject", "keda-truestream")["spec"]
    assert scaler["scaleTargetRef"] == {"kind": workload["kind"], "name": workload["metadata"]["name"]}
    assert "replicas:" not in run("helm", "template", CHART, *example)
    cluster.kubectl("get", "pvc", "keda-truestream", succeeds=False)
    query = scaler["triggers"][0]["metadata"]["query"]
    rules = {"groups": [{"name": "g", "rules": [{"record": "r", "expr": query}]}]}
    (tmp_path / "rules.yaml").write_text(json.dumps(rules))
    run("promtool", "check", "rules", tmp_path / "rules.yaml")
    with running(cluster, workload, tmp_path, model) as server:
        assert "\n" + re.search(r"truestream_\w+", query)[0] in server.call("/metrics", None, {"x-api-key": "ours"})[1]


def test_the_values_of_the_release_still_install(cluster, tmp_path):
    """Under --reuse-values, they take the place of the chart's own, so every later value is absent."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(tools.ROOT / "tests" / "cases" / "released" / "5ac3769" / "values.yaml", chart)
    enabled = [f"{name}.enabled=true" for name in ("ingress", "podDisruptionBudget", "serviceMonitor", "dashboard")]
    for mode in ("autoscaling.enabled=true", "model.name=owner/name,model.gpus=1"):
        text = run("helm", "template", chart, "--set", ",".join([*enabled, mode, "apiKeys.secret=keys"]))
        objects = list(yaml.safe_load_all(text))
        assert {"Deployment", "Secret", "ServiceMonitor"} <= {each["kind"] for each in objects}
        cluster.kubectl(
            "create", "--dry-run=server", "-f", "-", stdin={"apiVersion": "v1", "kind": "List", "items": objects}
        )


@pytest.mark.parametrize(
    ("wrong", "named"),
    [
        ("replicas=2", "replicas"),
        ("model.gpus=-1", "gpus"),
        ("config.api_keys=secret", "api_keys"),
        ("config.store=redis://:secret@valkey", "store"),
        ("backend.url=llama:8080", "url"),
        ("httpRoute.enabled=true", "set httpRoute.parentRefs"),
        ("chatTemplates.a/b=x", "a/b"),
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
    text = run("helm", "template", CHART, "--set", f"{given},replicaCount=2", "-s", "templates/workload.yaml")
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
    variables = {name: value for name, value in services["truestream"]["environment"].items() if value is not None}
    assert load_settings(None, variables, {}).allowed_hosts
    for service in services.values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        for mount in (mount for mount in service["volumes"] if mount["type"] == "bind"):
            (tmp_path / mount["target"].rpartition("/")[2]).write_text(Path(mount["source"]).read_text())
    assert "9 rules found" in run("promtool", "check", "config", tmp_path / "prometheus.yml")
