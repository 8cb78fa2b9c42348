"""--format docker and kubernetes, and one profile through every format."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from autotune.deploy.export import FORMATS, export
from autotune.deploy.formats.common import FILES_FOLDER
from autotune.deploy.profiles import load_profile
from autotune.errors import BadInput
from autotune.files.writing import to_manifest
from autotune.knobs import spell
from tests.deploy.profiles import AWKWARD, write_profile
from tests.host.trees import host_at, make_machine
from tests.servers.triton_models import PYTHON, model

COMPOSE = shutil.which("docker-compose") or shutil.which(
    Path.home() / ".cache/autotune/compose/bin/docker-compose"
)
DIGEST = "example/serving@sha256:" + "0" * 64
GPU = "GPU-aaaaaaaa-0000-1111-2222-333344445555"
ODD = [*AWKWARD, "$(HOME)", "y", "1e3", "0o17", "a: b\n"]
CONTAINER = {
    "entrypoint": ["/entry", "$0"],
    "user": "1000:0",
    "mounts": ["/srv/$data:/data"],
    "tmpfs": ["/scratch"],
    "shm_size": "1g",
    "ulimits": {"memlock": -1, "nofile": "100:200"},
    "cap_add": ["IPC_LOCK"],
    "cpus": 5,
}
# Each knob's value, and the forms in which a file may carry it.
EVERY_KIND = {
    "kernel.sched_nr_migrate": (17, "nr_migrate=17"),
    "transparent_hugepage_mode": ("madvise", "(enabled|hugepages)=madvise"),
    "cpu_binding": ("node1", r"(physcpubind=|CPUAffinity=|cpuset-cpus=|cpuset: \")8-11"),
    "memory_policy": ("bind", "membind=1|NUMAMask=1|cpuset-mems=1"),
    "replicas": (2, r"12-15|replicas: 2"),
}
OWN = {
    "tfserving": {
        "tensorflow_intra_op_parallelism": (29, "--tensorflow_intra_op_parallelism=29"),
        "enable_batching": (True, "--enable_batching=true"),
        "max_batch_size": (190, "max_batch_size { value: 190 }"),
        "batch_timeout_micros": (1500, "batch_timeout_micros { value: 1500 }"),
        "TF_ENABLE_ONEDNN_OPTS": (1, r"TF_ENABLE_ONEDNN_OPTS\W+(value\W+)?1"),
    },
    "triton": {
        "max_batch_size": (190, "max_batch_size: 190"),
        "dynamic_batching": (True, "dynamic_batching {"),
        "max_queue_delay_microseconds": (1500, "max_queue_delay_microseconds: 1500"),
    },
    "command": {"workers": (29, "--workers=29")},
}


@pytest.fixture
def servers(tmp_path):
    folder = model(tmp_path / "repository" / "m", PYTHON + "max_batch_size: 4\n", "model.py")
    words = [word.replace("{", "{{").replace("}", "}}") for word in ODD]
    return {
        "tfserving": {"kind": "tfserving", "model": "/models/My_Model", "model_version": 7},
        "triton": {"kind": "triton", "model": str(folder)},
        "command": {
            "kind": "command",
            "command": ["serve", "{port}", "--workers={workers}", *words],
            "env": {"ODD": "".join(words), "N": "010"},
            "protocol": "http",
        },
    }


@pytest.fixture
def exported(host_root):
    host = host_at(make_machine(host_root, ["10 20", "20 10"], cores_a_node=8, threads=1))

    def run(format, server, settings=None, image=None, name=None):
        if settings is None:
            settings = {k: v[0] for k, v in (EVERY_KIND | OWN[server["kind"]]).items()}
        keys = {"server": server, "server_cpus": "0-15", "memory_limit": "3g"}
        profile = load_profile(str(write_profile(Path("p.yaml"), settings, **keys)))
        shutil.rmtree(format, ignore_errors=True)
        done = export(profile, format, Path(format), host, True, image, name)
        return {p.name: p.read_text() for p in done.files if p.is_file()}, "\n".join(done.notes)

    return run


@pytest.fixture
def in_image(servers):
    return {k: v | {"image": DIGEST, "container": CONTAINER} for k, v in servers.items()}


def pod_of(files):
    pod = yaml.safe_load(files["deployment-patch.yaml"])["spec"]["template"]["spec"]
    return pod, pod["containers"][0]


@pytest.mark.parametrize("kind", OWN)
def test_every_format_carries_each_tuned_value_or_says_why_not(exported, servers, in_image, kind):
    knobs = EVERY_KIND | OWN[kind]
    for format in FORMATS:
        for server in (in_image[kind], servers[kind]):
            needs_one = kind == "command" and format in ("docker", "kubernetes")
            files, notes = exported(format, server, image=DIGEST if needs_one else None)
            lines = "\n".join(files.values()).splitlines()
            text = "\n".join(line for line in lines if not line.startswith("#"))
            comments = " ".join(line[2:] for line in lines if line.startswith("#"))
            for name, (value, form) in knobs.items():
                if format == "profile":
                    assert yaml.safe_load(text)["settings"][name] == value
                    continue
                why_not = re.search(f"Not carried: .*{name}={spell(value)}\\b.*\\. \\w.*", notes)
                assert bool(why_not) != bool(re.search(form, text)), (format, name)
                assert not why_not or why_not[0] in comments


def test_a_pod_is_probed_at_the_ready_path(exported, in_image):
    assert "readinessProbe" not in pod_of(exported("kubernetes", in_image["command"])[0])[1]
    keys = {"ready_path": "is ready", "url_prefix": "/v1/", "tls": True}
    files, notes = exported("kubernetes", in_image["command"] | keys)
    probe = pod_of(files)[1]["readinessProbe"]
    assert probe.pop("httpGet") == {"path": "/v1/is%20ready", "port": 8000, "scheme": "HTTPS"}
    assert probe == {"exec": None, "tcpSocket": None, "grpc": None}
    assert "without the load's headers" in notes


def test_a_compose_service_is_the_measured_container(exported, in_image):
    files, _ = exported("docker", in_image["triton"] | {"gpus": [GPU]})
    services = yaml.safe_load(files["compose.yaml"])["services"]
    assert [service["cpuset"] for service in services.values()] == ["8-11", "12-15"]
    service = services["m-1"]
    assert "--grpc-port=8011" in service["command"] and service["command"][0] == "tritonserver"
    assert (service["image"], service["entrypoint"]) == (DIGEST, ["/entry", "$$0"])
    assert (service["shm_size"], service["cpus"], service["user"]) == (2**30, 2.5, "1000:0")
    assert service["ulimits"]["nofile"] == {"soft": 100, "hard": 200}
    assert service["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] == [GPU]
    assert not service.keys() & {"ports", "mem_limit"} and service["network_mode"] == "host"
    protected = [each["target"] for each in service["volumes"] if each["read_only"]]
    assert protected == [FILES_FOLDER, in_image["triton"]["model"]]
    assert Path("docker/models/m/1/model.py").exists()


def test_a_pod_has_whole_cpus_its_files_and_no_memory_limit_of_ours(exported, in_image):
    files, notes = exported("kubernetes", in_image["triton"] | {"gpus": [GPU]}, name="ranker")
    (pod, container), config = pod_of(files), yaml.safe_load(files["configmap.yaml"])
    wanted = {"cpu": "3", "nvidia.com/gpu": "1"}
    assert container["resources"] == {"requests": wanted, "limits": wanted}
    assert (container["name"], container["securityContext"]["runAsGroup"]) == ("ranker", 0)
    assert GPU not in files["deployment-patch.yaml"] and "twice the measured peak" in notes
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    at = {mount["mountPath"]: mount | volumes[mount["name"]] for mount in container["volumeMounts"]}
    served = at[f"{FILES_FOLDER}/models/m/config.pbtxt"]
    assert served["configMap"]["name"] == config["metadata"]["name"]
    assert "max_batch_size: 190" in config["data"][served["subPath"]]
    assert all(re.fullmatch(r"[\w.-]+", key) for key in config["data"])
    assert at[f"{FILES_FOLDER}/models/m/1"]["hostPath"]["path"].endswith("/repository/m/1")
    assert at["/dev/shm"]["emptyDir"] == {"medium": "Memory", "sizeLimit": "1024Mi"}
    assert "ulimit memlock=-1" in notes and "cpuManagerPolicy: static" in notes


def test_kubernetes_expands_none_of_the_users_text(exported, in_image):
    container = pod_of(exported("kubernetes", in_image["command"])[0])[1]
    words = [*container["args"][3:], *(e["value"] for e in container["env"] if e["name"] == "ODD")]
    expanded = [re.sub(r"\$(\$)|\$\(\w+\)", r"\1", word) for word in words]
    assert expanded == [*ODD, "".join(ODD)]
    assert to_manifest({"y": ["n", "1e3", "0o17"]}) == '"y":\n- "n"\n- "1e3"\n- "0o17"\n'


def test_a_profile_without_an_image_gets_the_official_one_and_says_so(exported, servers):
    server = servers["tfserving"] | {"binary": "/opt/mine", "user": "serving"}
    files, notes = exported("kubernetes", server)
    container = pod_of(files)[1]
    assert (container["name"], container["command"]) == ("my-model", ["tensorflow_model_server"])
    assert f"It was not measured in the image {container['image']}." in notes
    assert container["image"].startswith("tensorflow/serving:") and "the user serving" in notes


@pytest.mark.parametrize(
    ("format", "server", "flags", "words"),
    [
        ("docker", {"kind": "onnxruntime"}, {}, "inside your own program"),
        ("docker", {"kind": "command", "command": ["x"]}, {}, "has no official one"),
        ("docker", {"kind": "triton"}, {"image": "a b"}, "no image's name"),
        ("kubernetes", {"kind": "triton"}, {"name": "A"}, "cannot name"),
        ("systemd", {"kind": "triton"}, {"image": "a"}, "does not apply"),
    ],
)
def test_refusals(exported, format, server, flags, words):
    with pytest.raises(BadInput, match=words):
        exported(format, server, {"replicas": 1}, **flags)
    assert not Path(format).exists()


@pytest.mark.engines
@pytest.mark.skipif(not COMPOSE, reason="needs docker-compose")
def test_the_real_compose_accepts_the_file_and_expands_nothing(exported, servers, in_image):
    podman = {"gpus": [GPU], "container": {"engine": "podman", "ipc": "host", "memory": "2g"}}
    for server in (
        servers["tfserving"],
        in_image["triton"] | {"gpus": [GPU]},
        in_image["triton"] | podman,
        in_image["command"],
    ):
        exported("docker", server)
        done = subprocess.run(
            [COMPOSE, "-f", "docker/compose.yaml", "config", "--format", "json"],
            capture_output=True,
            text=True,
            env={"HOME": "/nowhere", "DOCKER_HOST": f"unix://{Path.cwd()}/no.sock"},
        )
        assert (done.returncode, done.stderr) == (0, "")
    # It prints a file that it could read again, so every dollar that stayed is doubled.
    service = json.loads(done.stdout.replace("$$", "$"))["services"]["server-0"]
    assert service["command"][3:] == ODD
    assert service["environment"] == {"ODD": "".join(ODD), "N": "010"}
    assert service["volumes"][0]["source"] == "/srv/$data"


@pytest.mark.engines
def test_the_kubernetes_files_pass_its_schema(exported, servers, in_image):
    from kubernetes_validate import ValidationError, validate

    unpinned = in_image["command"] | {"container": {"ipc": "host", "memory": "2g"}}
    unpinned["ready_path"] = "/ready"
    for server in (servers["tfserving"], in_image["triton"] | {"gpus": [GPU]}, unpinned):
        for text in exported("kubernetes", server)[0].values():
            validate(manifest := yaml.safe_load(text), "1.30", strict=True)
    manifest["spec"]["template"]["spec"]["containers"][0]["argv"] = []
    with pytest.raises(ValidationError):
        validate(manifest, "1.30", strict=True)


@pytest.mark.parametrize("format", ["docker", "kubernetes"])
def test_a_hosts_search_paths_stay_behind_and_its_addresses_and_secrets_are_named(
    exported, servers, format
):
    env = {"PATH": "/venv/bin", "LD_LIBRARY_PATH": "/venv/lib", "S3_SECRET": "x"}
    own = {"env": env, "args": ["--grpc-address=127.0.0.1", "--allow-metrics=false"]}
    files, notes = exported(format, servers["triton"] | own, {"max_batch_size": 2})
    assert "/venv" not in "".join(files.values())
    assert "the host's PATH, LD_LIBRARY_PATH" in notes
    assert "on port 8001 (gRPC), on loopback only, where no other host can reach it;" in notes
    assert "on port 8000 (HTTP), open on every interface." in notes
    assert "The value of S3_SECRET is in this file" in notes
    assert ("no Service can reach it" in notes) == (format == "kubernetes")


def test_a_language_models_pod_is_not_told_to_double_its_memory(exported, in_image):
    notes = exported("kubernetes", in_image["command"] | {"protocol": "openai-chat"})[1]
    assert "equal memory requests" in notes and "twice" not in notes
