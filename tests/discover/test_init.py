"""`init` on processes that only look like servers."""

import os
import pwd
import subprocess
from pathlib import Path

import pytest

from autotune.discover.subject import from_container, from_pid, from_unit
from autotune.errors import BadInput
from autotune.host.knobs.allocator import installed_allocators
from autotune.servers.live.sieve import Sieve
from tests.containers.engine import install_engine
from tests.discover.models import BATCHING, write_model
from tests.discover.running import (  # noqa: F401
    drafted,
    launch_of,
    listener,
    program,
    said,
    set_up_study,
    start,
)
from tests.host.trees import as_root, put
from tests.load.servers import free_ports
from tests.nvml import fake_gpus  # noqa: F401
from tests.servers.support import hollow_model

# ruff: noqa: F811

TF = "tensorflow_model_server"
INTRA, INTER = "tensorflow_intra_op_parallelism", "tensorflow_inter_op_parallelism"


@pytest.fixture
def tf(tmp_path):
    base = hollow_model(tmp_path / "my modèls" / "ranker" / "3").parent
    return [program(TF), "--model_name=ranker", f"--model_base_path={base}"]


@pytest.mark.parametrize(
    ("flags", "threads"),
    [
        ([f"--{INTRA}=9", f"--{INTRA}=3"], (3, 0)),
        (["--tensorflow_session_parallelism=6"], (6, 6)),
        (["--tensorflow_session_parallelism=6", f"--{INTER}=2"], (0, 2)),
        ([f"--{INTRA}=4", f"--{INTER}=-1"], (4, 1)),
        ([f"--{INTRA}", "4"], (0, 0)),
    ],
)
def test_threads_are_read_as_tf_serving_reads_them(flags, threads, tf, start):
    draft = drafted(start(*tf, *flags))
    assert (draft.baseline[INTRA], draft.baseline[INTER]) == threads
    assert ("passed over" in said(draft)) == ("4" in flags)


def test_a_trial_gets_the_servers_flags_and_none_of_its_addresses(tf, start, tmp_path):
    Path("b.txt").write_text("max_batch_size { value: 48 } max_enqueued_batches { value: 3 }")
    own = ["--port=9100", "--rest_api_port=9101", "--grpc_socket_path=/run/live.sock"]
    own += ["--enable_batching", "--batching_parameters_file=b.txt", "--ssl_config_file=tls.cfg"]
    own += ["--num_load_threads=2", "--grpc_max_threads=12", "--max_num_load_retries=3"]
    cpu = min(os.sched_getaffinity(0))
    wrapper = ["sh", "-c", f'taskset -c {cpu} "$@"; true', "entry"]
    drafted(start(*wrapper, *tf, *own, env={"TF_ENABLE_ONEDNN_OPTS": "0", "OMP_NUM_THREADS": "3"}))
    setup = set_up_study()
    trial, launch = launch_of(setup)
    assert {"--num_load_threads=2", "--grpc_max_threads=12", "--port=0"} < set(trial)
    assert not any(word in " ".join(trial) for word in ("9100", "9101", "live.sock", "ssl"))
    assert "max_batch_size { value: 48 }\n" in launch.files["batching.config"]
    assert "max_enqueued_batches { value: 3 }\n" in launch.files["batching.config"]
    (process,) = launch.processes
    assert (process.env["TF_ENABLE_ONEDNN_OPTS"], process.env["OMP_NUM_THREADS"]) == ("0", "3")
    assert process.cpus == {cpu} and trial[0] == str(tf[0])
    assert set(launch_of(setup, for_trial=False)[0]) > {
        "--port=PORT",
        "--rest_api_port=9101",
        "--max_num_load_retries=3",
        f"--ssl_config_file={tmp_path}/tls.cfg",
    }
    with pytest.raises(BadInput, match=r"line \d+: load.concurrency: is yours to fill in"):
        set_up_study(concurrency=None)
    assert set_up_study(concurrency=None, request_rate="5").spec.load.request_rate == 5


def test_no_secret_is_copied(tf, start):
    env = {"AWS_SECRET_ACCESS_KEY": "hunter2", "TF_TOKEN_x": "hunter2", "PLAIN": "hunter2"}
    remote = "--model_base_path=s3://me:hunter2@bucket/ranker"
    draft = drafted(start(*tf, remote, "--api_key=hunter2", env=env))
    assert "hunter2" not in draft.text() + str(draft.data()) + str(draft.sieve.left_out)
    assert {"AWS_SECRET_ACCESS_KEY", "TF_TOKEN_x", "--api_key"} < set(draft.sieve.left_out)
    assert draft.other_variables == ["PLAIN"]
    assert '"${NAME}"' in draft.text()
    with pytest.raises(BadInput, match="s3://bucket/ranker is not on this host"):
        set_up_study()
    assert set_up_study(model="my modèls/ranker").spec.server.model_version == 3


@pytest.mark.parametrize(
    ("words", "kept"),
    [
        ("--token abc --workers 2", "--workers 2"),
        ("--dbPassword=1234 -v", "-v"),
        ("--cache-config=redis,password=abc", ""),
        ('--extra {"api_key":"abc"}', ""),
        ("-H X-Api-Key:abc -b :80", "-b :80"),
        ("--http-restricted-api=model-repository:admin=abc", ""),
        (f"hf_{'a' * 30} serve", "serve"),
        ("--db=postgres://me:a@b/c@db/x", "--db=postgres://db/x"),
        ("--from=https://h/m?X-Amz-Signature=abc&v=2", "--from=https://h/m?v=2"),
        ("--api-keys abc def --dbpass abc --access-tokens abc -v", "-v"),
        ("--db u:abc@tcp(localhost:3306)/db -v", "-v"),
        ("--max-token 16384 --pad-token <pad> --input-key text --bypass all", None),
        ("auth:app --max-tokens 9000 --tokenizer bert --ssl-key /key.pem", None),
    ],
)
def test_secrets_in_flags_and_urls(words, kept):
    sieve = Sieve(lambda path: path == "/key.pem")
    assert " ".join(sieve.words(words.split())) == (words if kept is None else kept)
    assert bool(sieve.left_out) == (kept is not None)


def test_a_platform_config_leaves_nothing_inert_to_tune(tf, start):
    draft = drafted(start(*tf, f"--{INTRA}=2", "--platform_config_file=/etc/p.cfg"))
    assert draft.baseline == {} and "its flags do nothing" in said(draft)
    plan = (setup := set_up_study()).plan([])
    assert {INTRA, "enable_batching"} < plan.untunable.keys() - plan.space.baseline.keys()
    assert not any("parallelism" in word for word in launch_of(setup)[0])


def test_the_systems_allocator_is_the_knob_and_other_preloads_stay(tf, start):
    if not (library := installed_allocators().get("jemalloc")):
        pytest.skip("jemalloc is not installed")
    draft = drafted(start(*tf, env={"LD_PRELOAD": f"libm.so.6:{library}"}))
    assert (draft.baseline["allocator"], draft.env["LD_PRELOAD"]) == ("jemalloc", "libm.so.6")


def test_it_keeps_the_gpus_that_it_has(tf, start, fake_gpus):
    fake_gpus({}, {})
    assert drafted(start(*tf)).server["gpus"] == ["all"]
    draft = drafted(start(*tf, env={"CUDA_VISIBLE_DEVICES": "1"}))
    assert (draft.env["CUDA_VISIBLE_DEVICES"], draft.server.get("gpus")) == ("1", None)


@as_root
def test_it_keeps_its_account(start):
    nobody = pwd.getpwnam("nobody")
    pid = start("sh", "-c", "echo; read _", user=nobody.pw_uid, cwd="/")
    try:
        os.readlink(f"/proc/{pid}/cwd")
    except PermissionError:
        pytest.skip("root may not read other users' processes here")
    assert drafted(pid).server["user"] == "nobody"


def test_triton_with_two_repositories_and_short_flags(start, tmp_path):
    for folder in ("a/first", "b/second", "b/third"):
        write_model(tmp_path / folder, BATCHING, "1/model.py")
    flags = ["--model-repo", "a", "--model-store=b", "--backend-directory", "backends"]
    flags += ["--backend-config=python,shm-default-byte-size=2000000", "--http-po=9100"]
    flags += ["--log-file", "live.log", "--allow-sagemaker=true", "--grpc-address=0.0.0.0"]
    pid = start(program("tritonserver"), *flags)
    with pytest.raises(BadInput, match="3 models: first, second, third"):
        drafted(pid)
    with pytest.raises(BadInput, match="no model secnd"):
        drafted(pid, "secnd")
    explicit = ["--model-control-mode=explicit", "--load-model", "second"]
    draft = drafted(start(program("tritonserver"), *flags, *explicit))
    assert draft.server["model"] == str(tmp_path / "b" / "second")
    setup = set_up_study()
    assert launch_of(setup)[0][1:] == [
        f"--backend-directory={tmp_path}/backends",
        "--backend-config=python,shm-default-byte-size=2000000",
        "--model-repository=FILES/models",
        "--grpc-port=PORT",
        "--grpc-address=127.0.0.1",
        "--allow-http=false",
        "--allow-metrics=false",
    ]
    shipped = set(launch_of(setup, for_trial=False)[0])
    assert shipped > {f"--log-file={tmp_path}/live.log", "--http-port=8000"}
    assert {word for word in shipped if "--load-model" in word} == {"--load-model=second"}


def test_an_unknown_server_becomes_a_command_without_its_ports_and_files(start, tmp_path):
    main, side, hidden = free_ports(3)
    flags = ["--metrics-port", side, "--bind", f"0.0.0.0:{main}", "--rows", main, "--out=o.log"]
    flags += ["--format", "{time}", f"--peer=other:{main}", "--password", "hunter2"]
    env = {"OPEN": f"{main} {side} {hidden}", "WRITE": "o.log", "APP_PORT": str(main)}
    draft = drafted(start("sh", "-c", '"$@"; true', "entry", listener(), *flags, env=env))
    assert draft.server["command"][3:] == [
        *("--metrics-port", "0", "--bind", "127.0.0.1:{port}", "--rows", str(main)),
        *("--format", "{{time}}", f"--peer=other:{main}"),
    ]
    assert (draft.env["APP_PORT"], draft.server["directory"]) == ("{port}", str(tmp_path))
    assert f"also listens on {hidden}" in said(draft) and "--out is left out" in said(draft)
    assert draft.load_flags == "--concurrency N --input-data FILE"
    assert "batch_size" not in draft.text()
    Path("bodies.jsonl").write_text("{}\n")
    assert "{time}" in launch_of(set_up_study(input_data="bodies.jsonl"))[0]


def test_from_a_unit(tf, start, monkeypatch):
    pid = start("sh", "-c", '"$@"; true', "entry", *tf)
    cases = f"live) echo MainPID={pid};; dead) echo MainPID=0;; *) echo LoadState=not-found;;"
    checks = '[ "$1 $2 $3" = "show --property=LoadState,MainPID --" ] || exit 1'
    monkeypatch.setenv("PATH", f"{tf[0].parent}:{os.environ['PATH']}")
    program("systemctl", f"{checks}\ncase $4 in {cases} esac")
    subject = from_unit("live")
    assert subject.pid != pid and drafted(subject).server["model_name"] == "ranker"
    for unit, words in (("dead", "no running process"), ("absent", "no unit absent")):
        with pytest.raises(BadInput, match=words):
            from_unit(unit)


def test_from_a_container(tf, start, tmp_path, monkeypatch):
    engine = install_engine(tmp_path, monkeypatch)
    entry = program("entry.sh", f'{TF} --port=8500 --rest_api_port=8501 "$@"')
    program(TF, ': >"$READY"; sleep 60')
    digest = engine.add_image("me/tf:1", [str(entry)], {"PATH": f"{entry.parent}:/usr/bin:/bin"})
    hollow_model(tmp_path / "my modèls" / "other" / "1")
    configs = (f'config {{ name: "{n}" base_path: "/models/{n}" }}' for n in ("ranker", "other"))
    put(tmp_path, "my modèls/m.config", f"model_config_list {{ {' '.join(configs)} }}")
    words = ["--detach", "--name=live", "--shm-size=1073741824", "--memory=2147483648"]
    words += [f"--mount=type=bind,source={tmp_path}/my modèls,target=/models", "--cpus=1.5"]
    words += ["--env=AUTOTUNE_HOST_ROOT", f"--env=READY={tmp_path}/ready", "--env=DB_PASS=hunter2"]
    os.mkfifo("ready")
    subprocess.run(["docker", "run", *words, "me/tf:1", "--model_config_file=/models/m.config"])
    try:
        Path("ready").read_text()
        draft = drafted(from_container("live"), "ranker")
    finally:
        subprocess.run(["docker", "rm", "--force", "live"], check=True)
    assert "hunter2" not in draft.text() and draft.sieve.left_out == ["DB_PASS"]
    setup = set_up_study()
    trial, launch = launch_of(setup)
    box = launch.container
    assert (box.image, box.entrypoint, box.shm_size, box.cpus) == (
        digest,
        (str(entry),),
        2**30,
        1.5,
    )
    assert setup.spec.memory_limit == 2**31
    assert launch.reads == tuple(f"{tmp_path}/my modèls/{name}" for name in ("ranker", "other"))
    assert trial[0] == "--model_name=ranker" and "--rest_api_port=0" in trial
    assert "--rest_api_port=8501" in launch_of(setup, for_trial=False)[0]


def test_no_server_or_several(tf, start):
    with pytest.raises(BadInput, match="No program runs as pid"):
        from_pid(2**22 + 1)
    both = start(
        "sh", "-c", 'exec 3<&0; ("$@" <&3 & "$@"; wait) | (read _; read _; echo)', "two", *tf
    )
    with pytest.raises(BadInput, match="2 servers"):
        from_pid(both)
