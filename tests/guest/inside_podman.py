"""Runs as root inside the guest, against the real Podman, and writes /out/seen.json."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import traceback
from pathlib import Path
from urllib.request import urlopen

from autotune.deploy.export import export
from autotune.deploy.profiles import load_profile
from autotune.errors import AutotuneError
from autotune.host.machine.container_facts import inspect_container
from autotune.host.root import open_host
from autotune.load.preparing import fetch_signature
from autotune.load.traffic import Target
from tests.containers.engine import HERE, script
from tests.containers.support import IMAGE, seen_in, stub_server, trial, trial_launch
from tests.host.trees import wait_until
from tests.servers.support import hollow_model
from tests.support import REPO, autotune, autotune_json, toy_study

assert os.environ.get("IN_TEST_GUEST") == "1", "this changes the machine's Podman"

WORK, LOG, SLOW_S = Path("/run/work"), Path("/out/server.log"), 300
ODD_FOLDER = WORK / 'a, "b"'
# The image has only a shell, and borrows this machine's Python.
BORROWED = [
    f"{path}:{path}:ro" for path in dict.fromkeys(["/usr", sys.base_prefix, sys.prefix, str(REPO)])
]
CONTAINER = {"engine": "podman", "mounts": BORROWED}
# The guest has no modules for a firewall.
BRIDGE = {"type": "bridge", "isGateway": True}
BRIDGE |= {"ipam": {"type": "host-local", "subnet": "10.88.0.0/16"}}


def podman(*words):
    return subprocess.run(["podman", *words], stdout=subprocess.PIPE, text=True, check=True).stdout


def left():
    return podman("ps", "--all", "--quiet").split()


def set_up():
    ODD_FOLDER.mkdir(parents=True)
    os.chdir(WORK)
    Path("/etc/containers/storage.conf").write_text(
        '[storage]\ndriver = "vfs"\ngraphroot = "/run/images"\nrunroot = "/run/containers"\n'
    )
    Path("/etc/containers/containers.conf").write_text(
        '[containers]\nlog_driver = "k8s-file"\n[network]\nnetwork_backend = "cni"\n'
        '[engine]\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\n'
    )
    for usual in Path("/etc/cni/net.d").glob("*"):
        usual.unlink()
    network = {"cniVersion": "0.4.0", "name": "podman", "plugins": [BRIDGE]}
    Path("/etc/cni/net.d/podman.conflist").write_text(json.dumps(network))
    stand_in = f"{sys.executable} {REPO}/tests/servers/stand_in.py"
    script(WORK / "image/tf_serving_entrypoint.sh", f'{stand_in} --port=8500 "$@"; exit $?')
    script(WORK / "image/entry", '"$@"; exit $?')
    for name in ("bin", "lib", "lib64"):
        (WORK / "image" / name).symlink_to(f"usr/{name}")
    shutil.make_archive("image", "tar", "image")
    podman("import", "--quiet", '--change=ENTRYPOINT ["/entry"]', "image.tar", IMAGE)


def study():
    mount = {"source": str(ODD_FOLDER), "target": '/a, "b"', "read_only": True}
    container = CONTAINER | {"mounts": [*BORROWED, mount], "shm_size": "32m", "cpus": 1.5}
    container |= {"ulimits": {"nofile": "500:600"}, "cap_add": ["IPC_LOCK"], "tmpfs": ["/scratch"]}
    server = stub_server("0", '/a, "b"', "/scratch", host="0.0.0.0", container=container)
    server["env"] = {"API_KEY": "hush"}
    keys = {"space": {}, "baseline": {"cpu_binding": "node1", "memory_policy": "bind"}}
    path = toy_study(WORK, server=server, tune=["placement"], trials=1, **keys)
    env = os.environ | {"http_proxy": "inherited", "no_proxy": "*"}
    result = autotune_json("study", "--config", path, "--server-cpus", "1-3", env=env)
    autotune("export", "-o", "/out/p.yaml")
    seen = seen_in(next(WORK.glob("results/*/logs/0.log")))
    return {"metrics": result["baseline"]["metrics"], "stub": seen, "left": left()}


def shipped():
    export(load_profile("/out/p.yaml"), "server", Path("out"), HOST, False)
    with LOG.open("w") as log, subprocess.Popen("out/start.sh", stdout=log) as process:
        try:
            wait_until(lambda: LOG.read_text() or process.poll(), SLOW_S)
            reply = urlopen("http://127.0.0.1:8000", b"{}").read().decode()
            facts = inspect_container(*left(), "podman")
        finally:
            process.terminate()
    described = {"spec": facts.spec.plain(), "env": facts.env, "command": facts.command}
    return described | {"reply": reply, "digest": facts.digest, "left": left()}


def socket():
    server = {"kind": "tfserving", "model": str(hollow_model(WORK / "m/1")), "image": IMAGE}
    server["container"] = CONTAINER | {"entrypoint": ["/tf_serving_entrypoint.sh"]}
    with trial(HOST, trial_launch(HOST, server, {"enable_batching": True}), LOG) as running:
        assert running.death() is None, LOG.read_text()
        signature = fetch_signature(
            Target("tfserving-grpc", "m", 1, "serving_default"), running.address, SLOW_S
        )
    return {"inputs": len(signature.inputs), "left": left()}


def failures():
    seen = {}
    for name, server in {
        "memory": stub_server("200", container=CONTAINER | {"memory": "48m"}),
        "exposed": stub_server(host="0.0.0.0", container=CONTAINER | {"network": "host"}),
        "loopback": stub_server(container=CONTAINER),
        "program": stub_server(container={"engine": "podman", "entrypoint": ["/absent"]}),
        "image": stub_server(image="absent", container=CONTAINER),
    }.items():
        try:
            with trial(HOST, trial_launch(HOST, server), LOG) as running:
                seen[name] = running.death()
        except AutotuneError as error:
            seen[name] = error.message
    return seen | {"left": left()}


def killed():
    LOG.write_text("")
    launch = trial_launch(HOST, stub_server(container=CONTAINER))
    Path("job").write_bytes(pickle.dumps((HOST, launch)))
    with subprocess.Popen([sys.executable, HERE / "tuner.py", "job"]) as tuner:
        try:
            wait_until(lambda: (log := Path("server.log")).exists() and log.read_text(), SLOW_S)
            during = left()
        finally:
            tuner.kill()
    wait_until(lambda: not list(Path("state/undo").iterdir()), SLOW_S)
    return {"during": len(during), "left": left()}


set_up()
HOST, everything = open_host(None, WORK / "state"), {}
for job in (study, shipped, socket, failures, killed):
    try:
        everything[job.__name__] = job()
    except Exception:  # a boot is slow, so the others still have their turn
        traceback.print_exc()
    Path("/out/seen.json").write_text(json.dumps(everything, indent=1))
