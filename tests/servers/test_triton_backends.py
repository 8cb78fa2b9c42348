"""Knobs, configs and checks follow what each of Triton's backends does. No server is started."""

import re
from dataclasses import replace

import pytest
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from autotune.errors import BadInput
from autotune.files.document import Document
from autotune.files.server_section import ServerSpec
from autotune.host.machine.gpus import Gpu
from autotune.knobs import normalise
from autotune.servers.catalog import check_settings
from autotune.servers.kinds.triton.backends import BACKENDS, Devices
from autotune.servers.kinds.triton.folder import find_model
from autotune.servers.kinds.triton.mistakes import check_model
from autotune.servers.kinds.triton.server import Triton
from autotune.servers.server import Demand, Share
from autotune.study.space.space import Space
from tests.nvml import fake_gpus  # noqa: F401
from tests.servers.test_triton import DEMAND, SHARE, knobs_of, opened, words
from tests.servers.triton_models import ECHO, ONNX, PYTHON, TENSORS, ensemble, model
from tests.support import REPO, autotune

A_GPU = [Gpu(0, "GPU-0")]
STRICT = """infer_config { backend { triton {
  model_name: "m" model_repo { root: "models" strict_model_config: true }
} } }"""
STARTS = {
    "model.onnx": 'platform: "onnxruntime_onnx"',
    "model.plan": 'platform: "tensorrt_plan"',
    "model.savedmodel": 'platform: "tensorflow_savedmodel"',
    "model.graphdef": 'platform: "tensorflow_graphdef"',
    "model.pt": 'backend: "pytorch"',
    "model.xml": 'backend: "openvino"',
    "model.py": 'backend: "python"',
}


@pytest.fixture(autouse=True)
def gpus(fake_gpus):  # noqa: F811
    return fake_gpus


def parameter(key, value):
    return f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n'


PADDED = parameter("ENABLE_BATCH_PADDING", "YES")


def folder_of(tmp_path, file, more="max_batch_size: 8\n", name="m"):
    return model(tmp_path / name, f"{STARTS[file]}\n{TENSORS}{more}", file)


def searched(server, demand=DEMAND, cpus=4):
    knobs = [knob for knob in server.knobs(cpus, demand) if not knob.named_only]
    return Space(tuple(knobs), normalise({}, knobs), cpus={"None": cpus})


def varied(server, demand=DEMAND):
    return [knob.name for knob in searched(server, demand).varied]


def launched(server, settings, name="m", share=SHARE):
    text = server.launch(settings, share).files[f"models/{name}/config.pbtxt"]
    return text_format.Parse(text, ModelConfig())


def parameters(config):
    return {name: each.string_value for name, each in config.parameters.items()}


def said(server):
    return " ".join(map(str, server.problems()))


def test_the_manual_shows_the_table_of_backends():
    page = (REPO / "docs/reference/triton.md").read_text().partition("\n## Backends\n\n")[2]
    shown = [line.strip("| ").split(" | ") for line in page.partition("\n\n")[0].split("\n")[2:]]
    assert shown == [
        [
            row.title,
            ", ".join(f"`{name}`" for name in row.files),
            row.completes.value,
            row.batch.value,
            row.devices.value,
            "-" if row.devices is Devices.GPU else str(row.cpu_instances),
            ", ".join(f"`{each.name}` for {each.scope.value}" for each in row.threads) or "-",
            row.source,
        ]
        for row in BACKENDS.values()
    ]


def test_onnx_runtime_is_given_the_servers_cores_where_it_has_no_count(tmp_path):
    server = opened(folder_of(tmp_path, "model.onnx", parameter("execution_mode", 1)))
    pairs = Share(6, DEMAND, True, cores=tuple(frozenset({n, n + 8}) for n in range(3)))
    for share in (pairs, replace(pairs, for_trial=False)):
        written = parameters(launched(server, searched(server).baseline, share=share))
        assert (written["intra_op_thread_count"], written["inter_op_thread_count"]) == ("3", "3")
    under_a_quota = parameters(launched(server, {}, share=replace(pairs, cpus=2)))
    assert under_a_quota["intra_op_thread_count"] == "2"
    assert "m sets no intra_op_thread_count or inter_op_thread_count" in said(server)
    assert "no inter_op_thread_count," in server.caveats({"intra_op_thread_count": 2})[0]
    assert server.caveats({"intra_op_thread_count": 2, "inter_op_thread_count": 1}) == []


def test_an_onnx_model_on_a_gpu_and_a_global_pool_get_a_count_too(tmp_path, gpus):
    gpus({})
    folder = folder_of(tmp_path, "model.onnx")
    assert parameters(launched(opened(folder), {})) == {"intra_op_thread_count": "4"}
    pool = "--backend-config=onnxruntime,enable-global-threadpool=1"
    theirs = "--backend-config=onnxruntime,inter_op_thread_count=9"
    flags = words(opened(folder, args=(pool, theirs)).launch({}, SHARE))
    assert [flag for flag in flags if "thread_count" in flag] == [
        theirs,
        "--backend-config=onnxruntime,intra_op_thread_count=4",
    ]


@pytest.mark.parametrize(
    ("file", "more", "is_added"),
    [
        ("model.plan", "", True),
        ("model.savedmodel", "", True),
        ("model.xml", PADDED, True),
        ("model.graphdef", "", False),
        ("model.onnx", "", False),
        ("model.pt", "", False),
        ("model.py", "", False),
    ],
)
def test_a_batcher_that_triton_adds_is_in_the_baseline(tmp_path, gpus, file, more, is_added):
    gpus({})
    folder = folder_of(tmp_path, file, f"max_batch_size: 400000\n{more}")
    server = opened(folder)
    baseline = searched(server).baseline
    assert server.batches(baseline).rows == (400_000 if is_added else None)
    assert ("dynamic_batching" in varied(server)) != is_added
    assert ("cannot be turned off" in said(server)) == is_added
    assert not launched(server, baseline).HasField("dynamic_batching")
    assert ("even with" in " ".join(server.caveats({"dynamic_batching": False}))) == is_added
    _, warnings = check_model(find_model(folder), A_GPU, 2**26)
    assert ("run out of memory" in str(warnings)) == is_added


@pytest.mark.parametrize(
    ("args", "completes"),
    [
        (["--disable-auto-complete-config"], False),
        (["--strict-model-config=true"], False),
        (["--strict-model", "1"], False),
        (["--strict-model-config=false", "--disable-auto-complete-config"], False),
        (["--strict-model-config=true", "--strict-model-config=false"], True),
    ],
)
def test_the_users_flags_turn_completion_off(tmp_path, args, completes):
    server = opened(folder_of(tmp_path, "model.savedmodel"), args=tuple(args))
    assert server.batches(searched(server).baseline).rows == (8 if completes else None)
    assert ("dynamic_batching" in varied(server)) != completes


@pytest.mark.parametrize(
    ("config", "words"),
    [(None, "There is no config.pbtxt"), ('backend: "onnxruntime"', "It lists no input")],
)
def test_doctor_and_a_study_refuse_what_needs_completion_while_it_is_off(tmp_path, config, words):
    folder, args = model(tmp_path / "models" / "m", config), ("--disable-auto-complete-config",)
    with pytest.raises(BadInput, match=words):
        opened(folder, args=args)
    (tmp_path / "infer.txt").write_text(STRICT)
    assert words in autotune("doctor", "--model", tmp_path / "infer.txt", "--json", expect=2).stdout


@pytest.mark.parametrize(("file", "matters"), [("model.savedmodel", True), ("model.onnx", False)])
def test_a_strict_deepstream_file_turns_completion_off(tmp_path, file, matters):
    folder_of(tmp_path / "models", file)
    (tmp_path / "infer.txt").write_text(STRICT)
    first = opened(tmp_path / "infer.txt")
    for server in (first, Triton(first.spec)):  # as a profile opens it, without that file
        assert server.batches(searched(server).baseline).rows is None
        assert words(server.launch({}, SHARE)).count("--disable-auto-complete-config") == matters


@pytest.mark.parametrize("file", STARTS)
def test_only_some_backends_fill_in_a_tensor_that_is_listed(tmp_path, file):
    config = f'{STARTS[file]}\ninput {{ name: "x" }}\n{TENSORS.splitlines()[1]}'
    mistakes, _ = check_model(find_model(model(tmp_path / "m", config, file)), A_GPU, None)
    assert ("has no dims" in str(mistakes)) != (file in ("model.plan", "model.savedmodel"))


def test_a_limit_that_only_the_backend_can_read_is_left_to_the_server(tmp_path):
    server = opened(folder_of(tmp_path, "model.savedmodel", ""))
    assert (server.signature(), server.most_rows({})) == (None, None)
    assert "Only a running Triton knows" in said(server)
    assert not opened(folder_of(tmp_path, "model.graphdef", "", "graph")).signature().batched


def test_a_python_models_own_completion_is_read(tmp_path):
    def server(name, line):
        code = (
            f"{ECHO}\n    def auto_complete_config(config):\n        {line}\n        return config"
        )
        return opened(model(tmp_path / name, PYTHON + "max_batch_size: 8", "model.py", code))

    assert {"dynamic_batching", "max_batch_size"} < {
        *varied(server("a", "# c.set_dynamic_batching()"))
    }
    assert "dynamic_batching" not in varied(server("b", "config.set_dynamic_batching()"))
    assert "max_batch_size" not in varied(server("c", "config.set_max_batch_size(8)"))


@pytest.mark.parametrize(
    ("settings", "limit"),
    [
        (["default-max-batch-size=64"], 64),
        (["onnxruntime,default-max-batch-size=16", "default-max-batch-size=64"], 16),
        (["tensorflow,default-max-batch-size=16"], 4),
        (["default-max-batch-size=0"], None),
    ],
)
def test_the_default_limit_is_the_one_in_the_users_flags(tmp_path, settings, limit):
    args = tuple(f"--backend-config={each}" for each in settings)
    server = opened(model(tmp_path / "m", None), args=args)
    assert (server.most_rows({}), server.signature().batched) == (limit, bool(limit))
    if limit and limit > 4:
        assert knobs_of(server, Demand(8, 4, 4))["max_batch_size"].default == limit
        assert launched(server, {"max_batch_size": 4}).max_batch_size == 4


def test_a_default_limit_that_is_no_number_is_refused(tmp_path):
    with pytest.raises(BadInput, match="default-max-batch-size is 'many'"):
        opened(model(tmp_path / "m", None), args=("--backend-config=default-max-batch-size=many",))


@pytest.mark.parametrize("may_refuse", [False, True])
@pytest.mark.parametrize("limit", [1, 8])
def test_openvino_keeps_the_one_batch_size_that_it_takes(tmp_path, limit, may_refuse):
    folder = folder_of(tmp_path, "model.xml", f"max_batch_size: {limit} dynamic_batching {{ }}")
    server, demand = opened(folder), Demand(1, 32, 32, may_refuse=may_refuse)
    assert varied(server, demand) == ["cpu_instances", "INFERENCE_NUM_THREADS", "NUM_STREAMS"]
    space = searched(server, demand)
    for guess in server.first_guesses(4, demand):
        assert launched(server, space.nearest(guess)).max_batch_size == limit
    assert (server.default_load().batch_size, server.batches(space.baseline).rows) == (limit, None)
    assert ("exactly 8 rows" in said(server)) == (limit == 8)


def test_openvino_with_padding_is_given_a_batcher_with_its_larger_limit(tmp_path):
    server = opened(folder_of(tmp_path, "model.xml", f"max_batch_size: 8\n{PADDED}"))
    assert varied(server)[:2] == ["max_batch_size", "max_queue_delay_microseconds"]
    assert launched(server, {"max_batch_size": 32}).HasField("dynamic_batching")
    assert "exactly" not in said(server)


def test_openvinos_streams_follow_its_instances(tmp_path):
    server = opened(folder_of(tmp_path, "model.xml", parameter("NUM_STREAMS", "AUTO")))
    space = searched(server)
    assert parameters(launched(server, space.baseline)) == {"NUM_STREAMS": "AUTO"}
    two = space.nearest({"cpu_instances": 2, "NUM_STREAMS": 4})
    assert parameters(launched(server, two))["NUM_STREAMS"] == "2"
    counted = opened(folder_of(tmp_path, "model.xml", parameter("NUM_STREAMS", 2), "n"))
    assert parameters(launched(counted, {"NUM_STREAMS": 0}, "n")) == {}


@pytest.mark.parametrize(
    ("file", "name", "is_shared"),
    [
        ("model.savedmodel", "TF_NUM_INTRA_THREADS", True),
        ("model.xml", "INFERENCE_NUM_THREADS", True),
        ("model.pt", "INTRA_OP_THREAD_COUNT", False),
        ("model.onnx", "intra_op_thread_count", False),
    ],
)
def test_a_shared_pool_is_not_divided_among_the_instances(tmp_path, file, name, is_shared):
    server = opened(folder_of(tmp_path, file))
    space = searched(server, cpus=16)
    assert space.nearest({"cpu_instances": 4, name: 16})[name] == (16 if is_shared else 4)
    [many] = (each for each in server.first_guesses(16, DEMAND) if each["cpu_instances"] == 16)
    assert many[name] == (16 if is_shared else 1)
    assert ("host_policy" in varied(server)) != is_shared


def chain_of(tmp_path, file, *mores):
    folder = ensemble(tmp_path)
    for name, more in zip(("echo", "negate"), mores, strict=True):
        (tmp_path / name / "1" / file).touch()
        (tmp_path / name / "config.pbtxt").write_text(f"{STARTS[file]}\n{TENSORS}{more}")
    return opened(folder)


@pytest.mark.parametrize(
    ("file", "name"),
    [("model.savedmodel", "TF_NUM_INTRA_THREADS"), ("model.pt", "INTRA_OP_THREAD_COUNT")],
)
def test_members_that_share_a_count_have_one_knob_for_it(tmp_path, file, name):
    server = chain_of(tmp_path, file, parameter(name, 2), "")
    assert [each for each in varied(server) if each.endswith(name)] == [name]
    assert all(
        name in guess and f"echo.{name}" not in guess for guess in server.first_guesses(4, DEMAND)
    )

    def counts(settings):
        assert check_settings(settings, server.spec, Document(), "settings") == settings
        return [parameters(launched(server, settings, m)).get(name) for m in ("echo", "negate")]

    assert counts(searched(server).baseline) == ["2", None]
    assert counts({name: 3}) == ["3", "3"]
    assert f"echo, negate differ in {name}" in said(server)
    # A profile that names a member's own count still gets it, and can be verified.
    assert counts({f"negate.{name}": 4}) == ["2", "4"]
    assert f"negate.{name}" in knobs_of(server)


def test_pytorch_in_python_has_other_parameters(tmp_path):
    config = f'backend: "pytorch" runtime: "model.py"\n{TENSORS}'
    config += parameter("INTRA_OP_THREAD_COUNT", 2)
    server = opened(model(tmp_path / "m", config, "model.py"))
    threads = {name: value for name, value in searched(server).baseline.items() if "THREAD" in name}
    assert threads == {"NUM_THREADS": 1, "NUM_INTEROP_THREADS": 1}
    assert launched(server, threads) == text_format.Parse(config, ModelConfig())
    assert parameters(launched(server, {"NUM_THREADS": 4}))["NUM_THREADS"] == "4"
    assert re.search("INTRA_OP_THREAD_COUNT is ignored.*reads NUM_THREADS", said(server))


@pytest.mark.parametrize(
    ("image", "is_tuned", "words"),
    [
        ("tritonserver:24.04-py3", False, "Use Triton 24.05"),
        ("tritonserver:24.05-py3", True, None),
        ("ours:3", True, "before 24.05"),
    ],
)
def test_pytorchs_counts_need_a_recent_triton(tmp_path, image, is_tuned, words):
    folder = str(folder_of(tmp_path, "model.pt"))
    server = Triton(ServerSpec(kind="triton", model=folder, image=image), runs_here=False)
    assert ("INTRA_OP_THREAD_COUNT" in varied(server)) == is_tuned
    assert (words in said(server)) if words else ("24.05" not in said(server))


FOR_GPUS = 'cc_model_filenames { key: "8.6" value: "a10" }'


@pytest.mark.parametrize(
    ("start", "file", "missing"),
    [
        (f'platform: "tensorrt_plan" {FOR_GPUS}', "a10", None),
        (f'platform: "tensorrt_plan" {FOR_GPUS}', "t4", "model.plan"),
        (f'backend: "pytorch" {FOR_GPUS}', "a10", None),
        (f'backend: "pytorch" {FOR_GPUS} instance_group {{ kind: KIND_CPU }}', "a10", "model.pt"),
        ('backend: "openvino"', "model.onnx", "model.xml. If model.onnx is it, write `default_"),
        ('backend: "openvino" default_model_filename: "model.onnx"', "model.onnx", None),
        ('backend: "pytorch"', "model.py", "model.pt"),
        ('backend: "pytorch"', "model.pt2", "model.pt"),
        ('platform: "torch_aoti"', "model.pt2", None),
        ("", "model.pt2", None),
        ('backend: "tensorflow"', "model.graphdef", None),
        ('platform: "tensorflow_savedmodel"', "model.graphdef", "model.savedmodel"),
    ],
)
def test_a_model_needs_a_file_that_its_backend_looks_for(tmp_path, start, file, missing):
    folder = find_model(model(tmp_path / "m", f"{start}\n{TENSORS}", file))
    mistakes, _ = check_model(folder, A_GPU, None)
    assert [f"There is no 1/{missing}" in str(each) for each in mistakes] == [True] * bool(missing)


@pytest.mark.parametrize(
    ("groups", "present", "fails"),
    [
        ("instance_group [ { count: 2 } ]", A_GPU, True),
        ("instance_group { kind: KIND_AUTO }", A_GPU, True),
        ("instance_group [ { count: 2 } ]", [], False),
        ("instance_group { kind: KIND_CPU }", A_GPU, False),
        ("", A_GPU, False),
    ],
)
def test_an_openvino_group_of_no_kind_fails_beside_a_gpu(tmp_path, groups, present, fails):
    mistakes, _ = check_model(find_model(folder_of(tmp_path, "model.xml", groups)), present, None)
    assert ["kind: KIND_CPU" in each.remedy for each in mistakes] == [True] * fails


def test_a_version_that_the_policy_passes_over_is_measured_with_a_warning(tmp_path):
    for version in (1, 2, 3):
        policy = "version_policy { latest { num_versions: 2 } }"
        folder = model(tmp_path / "m", ONNX + policy, version=version)
    assert opened(folder).target.version == 3
    warned = ["newer version" in said(opened(folder, model_version=n)) for n in (1, 2, 3)]
    assert warned == [True, False, False]


def test_a_member_is_completed_from_the_version_that_it_serves(tmp_path):
    folder = ensemble(tmp_path)
    policy = 'backend: "onnxruntime" version_policy { specific { versions: 1 } }'
    model(tmp_path / "negate", policy, version=2, shape=(1, 3))
    assert knobs_of(opened(folder))["negate.max_batch_size"].default == 4
