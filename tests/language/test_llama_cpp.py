"""What llama.cpp's kind makes of a model and of the user's flags. No server is started."""

import itertools

import pytest

from autotune.errors import BadInput, Infeasible
from autotune.files.server_section import ServerSpec
from autotune.servers.catalog import guess_kind, open_server
from autotune.servers.kinds.llama_cpp.slots import Slots
from tests import llama_server
from tests.language.support import DEMAND, opened, words_of
from tests.support import autotune

KIND = "llama.cpp"


def defaults_of(server):
    return {knob.name: knob.default for knob in server.knobs(4, DEMAND)}


def test_the_users_flags_are_the_baseline_and_stay_as_they_were_written(tmp_path):
    flags = ["--mlock", "-np", "2", "--ctx_size", "1024", "-fa", "on", "-ngl", "-1", "-t", "3"]
    server = opened(
        KIND, tmp_path, *flags, env={"LLAMA_ARG_UBATCH": "128", "LLAMA_ARG_THREADS": "9"}
    )
    today = defaults_of(server)
    assert (today["parallel"], today["kv_unified"], today["flash_attn"]) == (2, False, True)
    assert (today["threads"], today["n_ubatch"]) == (3, 128)
    assert " ".join(flags) in words_of(server, today)
    changed = words_of(server, today | {"flash_attn": False, "threads": 2})
    assert "--threads 2 --flash-attn off" in changed
    assert not {"-fa", "-t", "9"} & set(changed.split())


def test_llama_servers_threads_are_counted_from_its_own_cpus(tmp_path):
    server = opened(KIND, tmp_path)
    assert "--threads 1 " in words_of(server, {}, cpus=1)
    assert "--threads 6 " in words_of(server, {}, cpus=6)


def test_other_slots_hold_whatever_todays_would_serve():
    for count, is_shared, cache in itertools.product((1, 3, 4, 8), (False, True), (1000, 32768)):
        today = Slots(count, is_shared, cache, trained_tokens=8192)
        for new_count, shares in itertools.product((1, 2, 5, 16), {False, is_shared}):
            new = today.changed_to(new_count, shares)
            assert new.request_tokens >= today.request_tokens
            for tokens in (100, 250, 1000, 4096, 8192):
                if tokens <= today.request_tokens and count * tokens <= cache:
                    assert new_count * tokens <= new.cache_tokens


def test_a_trial_is_private_and_an_export_has_the_users_address(tmp_path):
    flags = ["--host", "0.0.0.0", "--port", "9000", "--ssl-key-file", "/k", "--log-file", "/log"]
    server = opened(KIND, tmp_path, *flags)
    trial, export = (words_of(server, {}, for_trial) for for_trial in (True, False))
    assert trial.endswith("--host 127.0.0.1 --port PORT")
    assert not {"0.0.0.0", "/k", "/log"} & set(trial.split())
    assert "--ssl-key-file /k --log-file /log" in export and "--host 0.0.0.0" in export
    assert server.default_port == 9000
    assert [problem.cause for problem in server.problems()] == [
        "Runs are measured without TLS.",
        "Studies go without --log-file.",
    ]
    assert "--host 127.0.0.1" in words_of(opened(KIND, tmp_path), {}, for_trial=False)


@pytest.mark.parametrize("kind", [KIND, "vllm"])
def test_a_knob_that_changes_answers_is_searched_only_when_named(kind, tmp_path):
    server = opened(kind, tmp_path)
    lossy = [knob for knob in server.knobs(4, DEMAND) if knob.changes_answers]
    assert lossy and all(knob.named_only for knob in lossy)
    caveats = server.caveats({lossy[0].name: lossy[0].search.values[1]})
    assert f"The answers change with {lossy[0].name}" in caveats[0]


def test_settings_that_are_known_to_crash_it_are_not_started(tmp_path):
    with pytest.raises(Infeasible, match="needs flash attention"):
        words_of(opened(KIND, tmp_path), {"cache_type_v": "q8_0", "flash_attn": False})


def test_a_pass_is_not_shortened_for_a_model_that_takes_images(tmp_path):
    projector = tmp_path / "mmproj.gguf"
    projector.write_text("x")
    server = opened(KIND, tmp_path, "--mmproj", str(projector))
    assert set(server.inert) == {"n_batch", "n_ubatch"}
    assert str(projector) in server.model_files().paths


def test_a_split_model_is_found_from_its_folder_or_any_part(tmp_path):
    parts = [llama_server.tiny_model(tmp_path / f"m-0000{n}-of-00002.gguf") for n in (1, 2)]
    for given in (tmp_path, parts[1]):
        assert guess_kind(str(given)) == KIND
        server = open_server(ServerSpec(kind=KIND, model=str(given), binary="/bin/true"))
        assert server.spec.model == str(parts[0])
        assert list(server.model_files().paths.values()) == parts


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["-hf", "a/b"], "-hf chooses the model"),
        (["-c 4096"], "several words in one"),
        (["-c", "lots"], "--ctx-size is 'lots'"),
        (["-np"], "-np has no value"),
        (["--lora", "a.gguf"], "--lora is 'a.gguf'"),
    ],
)
def test_a_flag_that_cannot_work_is_refused(args, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        opened(KIND, tmp_path, *args)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "is not a GGUF file"),
        (lambda data: data[:3000], "is damaged or cut short"),
        (lambda data: data[:24] + b"\xff" * 64, "is damaged or cut short"),
        (lambda data: data.replace(b"context_length", b"xxxxxxx_length"), "not a whole language"),
    ],
)
def test_a_file_that_is_no_model_is_refused(spoil, message, tmp_path):
    model = llama_server.tiny_model(tmp_path / "m.gguf")
    model.write_bytes(spoil(model.read_bytes()))
    with pytest.raises(BadInput, match=message):
        open_server(ServerSpec(kind=KIND, model=str(model)))


def test_the_demo_says_how_to_install_the_server_before_it_downloads(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    said = " ".join(autotune("study", "--server", KIND, expect=2).stderr.split())
    assert "llama-server is not on PATH" in said and "brew install llama.cpp" in said
    assert not (tmp_path / "cache" / "autotune" / "models").exists()
