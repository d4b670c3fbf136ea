import copy
import functools
import json
import re
import shlex
from pathlib import Path

import pytest
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.scripts.scripts import start as ray_start

from distlesion import cli
from distlesion.methods.registry import load_recipe
from tests.support.kube import api_server, bare_pods, build, cluster_spec

ROOT = Path(__file__).parents[2]
K8S = ROOT / "k8s"
OVERLAYS = sorted(path.name for path in (K8S / "overlays").iterdir())
JOBS = [name for name in OVERLAYS if name.startswith("job-")]
every_overlay = pytest.mark.parametrize("name", OVERLAYS)


@functools.cache
def overlay(name):
    return build(K8S / "overlays" / name)


@pytest.fixture(scope="module")
def api(real_data, tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kube"), real_data / "kuberay") as api:
        api.must("apply", "-f", K8S / "base/raycluster/service-account.yaml")  # pods are refused without it
        yield api


def parse(command):
    """What today's command line makes of a command."""
    program, *words = shlex.split(command)
    arguments, rest = cli._parser().parse_known_args(words)
    assert program == "distlesion" and not [word for word in rest if word.startswith("-")]
    if arguments.verb == "train":
        arguments.config = load_recipe(arguments.recipe, arguments.words + rest)
    return arguments


def matches(selector, pod):
    return selector["matchLabels"].items() <= pod["metadata"]["labels"].items()


def may_run_on(pod, labels):
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity")
    return not affinity or any(
        all(
            (labels.get(rule["key"]) in rule["values"]) == (rule["operator"] == "In")
            for rule in term["matchExpressions"]
        )
        for term in affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    )


@every_overlay
def test_the_api_server_accepts_the_overlay_and_its_pods(api, name):
    objects = [*overlay(name).values(), *bare_pods(overlay(name)).values()]
    done = api.dry_run(objects)
    assert done.returncode == 0, done.stderr
    assert len(json.loads(done.stdout)["items"]) == len(objects)
    assert set(overlay(name)) == {
        "ServiceAccount",
        "NetworkPolicy",
        "RayJob" if name in JOBS else "RayCluster",
    }


def test_the_dry_run_refuses_what_it_is_trusted_to(api):
    objects = copy.deepcopy(overlay("job-gpu"))
    cluster_spec(objects)["workerGroupSpecs"][0]["maxReplica"] = 1
    del cluster_spec(objects)["autoscalerOptions"]["securityContext"]
    pods = bare_pods(objects)
    del pods["workers"]["spec"]["volumes"][0]
    done = api.dry_run([objects["RayJob"], pods["head"], pods["workers"]])
    assert re.search('unknown field ".*maxReplica"', done.stderr)
    assert re.search('violates PodSecurity "restricted.*"autoscaler"', done.stderr)
    assert 'Not found: "cache"' in done.stderr


@every_overlay
def test_ray_accepts_the_groups(name):
    spec = cluster_spec(overlay(name))
    options = {option for parameter in ray_start.params for option in parameter.opts}
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        assert {f"--{key}" for key in group["rayStartParams"]} <= options
        assert group["template"]["spec"].get("restartPolicy", "Never") == "Never"  # for autoscaler v2
        assert group["template"]["spec"]["terminationGracePeriodSeconds"] > 30
    for group in spec["workerGroupSpecs"]:
        assert group["minReplicas"] <= group["replicas"] < group["maxReplicas"]
    assert spec["enableInTreeAutoscaling"]

    resource = {"metadata": {"name": name, "namespace": "lesions"}, "spec": spec}
    kinds = _derive_autoscaling_config_from_ray_cr(resource)["available_node_types"]
    assert kinds["headgroup"]["resources"]["CPU"] == 0
    assert kinds["workers"]["resources"]["CPU"] > 1
    assert kinds["workers"]["resources"].get("GPU", 0) == (0 if name.endswith("cpu") else 1)


@pytest.mark.parametrize("name", JOBS)
def test_a_job_runs_todays_command_resumes_and_cleans_up(name):
    job, pods = overlay(name)["RayJob"], bare_pods(overlay(name))
    command = job["spec"]["entrypoint"]
    assert re.fullmatch(r"[\w =.,:/-]+", command)  # two shells read it, and must leave it alone
    arguments = parse(command)
    worker = pods["workers"]["spec"]["containers"][0]
    assert arguments.config.compute.device == (
        "gpu" if "nvidia.com/gpu" in worker["resources"]["limits"] else "cpu"
    )
    for pod in (pods["head"]["spec"], pods["workers"]["spec"]):
        claims = {volume["name"] for volume in pod["volumes"] if "persistentVolumeClaim" in volume}
        mounts = pod["containers"][0]["volumeMounts"]
        shared = ("s3://", "gs://", *(f"{m['mountPath']}/" for m in mounts if m["name"] in claims))
        assert all(path.startswith(shared) for path in (*arguments.data, arguments.out))
    # Unsent W&B records go to a run in a bucket, and else need the volume.
    variables = {v["name"]: v.get("value") for v in pods["head"]["spec"]["containers"][0]["env"]}
    assert "://" in arguments.out or variables["WANDB_DIR"].startswith(shared)

    assert job["spec"]["backoffLimit"] > 0 and job["spec"]["preRunningDeadlineSeconds"] > 0
    assert job["spec"]["submitterConfig"] == {"backoffLimit": 0}  # a lost head then counts as a failed try
    seconds, tries = job["spec"]["preRunningDeadlineSeconds"], job["spec"]["backoffLimit"] + 1
    page = " ".join((K8S / "README.md").read_text().split())
    assert f"{seconds // 60} minutes to start" in page and f"after {seconds * tries // 3600} hours" in page
    assert job["spec"]["shutdownAfterJobFinishes"] is True
    assert "runtimeEnvYAML" not in job["spec"]  # it ends up on a command line
    assert len(job["metadata"]["name"]) <= 47
    assert pods["submitter"]["spec"]["restartPolicy"] == "Never"


@every_overlay
def test_only_workers_go_on_spot_nodes(name):
    for role, pod in bare_pods(overlay(name)).items():
        for spot in (
            {"cloud.google.com/gke-spot": "true"},
            {"eks.amazonaws.com/capacityType": "SPOT"},
            {"karpenter.sh/capacity-type": "spot"},
            {"kubernetes.azure.com/scalesetpriority": "spot"},
        ):
            assert may_run_on(pod, spot) == (role == "workers")
        assert may_run_on(pod, {}) != (role == "workers" and name.endswith("spot"))


@every_overlay
def test_the_cluster_is_closed_and_holds_no_secret(name):
    pods, policy = bare_pods(overlay(name)), overlay(name)["NetworkPolicy"]["spec"]
    assert cluster_spec(overlay(name))["authOptions"] == {"mode": "token"}
    assert matches(policy["podSelector"], pods["head"]) and matches(policy["podSelector"], pods["workers"])

    def ports(pod):
        rules = [r for r in policy["ingress"] if any(matches(peer["podSelector"], pod) for peer in r["from"])]
        return [port["port"] for rule in rules for port in rule.get("ports", [{"port": "all"}])]

    assert ports({"metadata": {"labels": {"ray.io/is-ray-node": "yes"}}}) == []  # somebody else's Ray
    assert ports({"metadata": {"labels": {"app.kubernetes.io/component": "kuberay-operator"}}}) == [8265]
    for role, pod in pods.items():
        assert ports(pod) == [8265 if role == "submitter" else "all"]
        variables = pod["spec"]["containers"][0].get("env", [])
        assert all(v["name"] == "WANDB_DIR" or "secretKeyRef" in v["valueFrom"] for v in variables)
        assert ("WANDB_API_KEY" in [variable["name"] for variable in variables]) == (role == "head")
        assert pod["spec"].get("automountServiceAccountToken", True) == (role == "head")


@every_overlay
def test_every_pod_has_the_one_image_and_the_pinned_ray(name):
    pods, dockerfile = bare_pods(overlay(name)), (K8S / "Dockerfile").read_text()
    (pinned,) = re.findall(r"^ray==(.+)", (ROOT / "constraints.txt").read_text(), re.M)
    assert cluster_spec(overlay(name))["rayVersion"] == pinned
    assert len({container["image"] for pod in pods.values() for container in pod["spec"]["containers"]}) == 1
    for pod in pods.values():
        assert "\nUSER {runAsUser}:{runAsGroup}\n".format(**pod["spec"]["securityContext"]) in dockerfile
    caches = re.findall(r"(?:DISTLESION_CACHE|HF_HOME)=(\S+)", dockerfile)
    assert len(caches) == 2
    for role in ("head", "workers"):
        mounts = pods[role]["spec"]["containers"][0]["volumeMounts"]
        writable = tuple(f"{mount['mountPath']}/" for mount in mounts if not mount.get("readOnly"))
        assert all(cache.startswith(writable) for cache in caches)


def test_the_image_installs_the_pinned_versions_and_no_data():
    dockerfile, pins = (K8S / "Dockerfile").read_text(), (ROOT / "constraints.txt").read_text()
    installs = re.findall("pip install.*", dockerfile)
    assert installs and all("--constraint /src/constraints.txt" in line for line in installs)
    (python,) = re.findall(r"^FROM python:(\d+\.\d+)", dockerfile, re.M)
    assert python == (ROOT / ".python-version").read_text().strip() and python in pins.splitlines()[0]
    rules = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert rules[0] == "*"
    sent = {rule[1:].split("/")[0] for rule in rules if rule.startswith("!")}
    assert sent == {"pyproject.toml", "constraints.txt", "README.md", "conf", "distlesion"}


def test_the_page_names_every_overlay_and_real_commands():
    page = (K8S / "README.md").read_text().replace("\\\n", "")
    assert all(f"`{name}`" in page for name in OVERLAYS)
    commands = re.findall(r"-- +(distlesion .*)", page)
    assert {parse(command).verb for command in commands} == {"doctor", "train"}
