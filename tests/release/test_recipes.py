"""The commands of docs/guides/recipes.md as they are written, on two cores with no GPU.

Each test makes the files that the recipe says its reader has.
"""

import os
import random
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests import triton_wheel
from tests.nvml import GIB, fake_gpus  # noqa: F401
from tests.servers.triton_models import TENSORS, model
from tests.support import AUTOTUNE, REPO, autotune_json

pytestmark = pytest.mark.release

PAGE = (REPO / "docs/guides/recipes.md").read_text()
RECIPES = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])

FIXED_TENSORS = TENSORS.replace("-1", "4")
PLAN_ON_A_CPU = f"""\
platform: "tensorrt_plan"
max_batch_size: 8
{FIXED_TENSORS}
instance_group [ {{ kind: KIND_GPU count: 1 }}, {{ kind: KIND_CPU count: 2 }} ]
"""

# It takes OpenNMT-py's options, and "translates" each line into capitals.
ONMT_TRANSLATE = f"""\
#!{sys.executable} -S
import sys, time
options = dict(zip(sys.argv[1::2], sys.argv[2::2]))
lines = open(options["-src"]).readlines()
time.sleep(0.01 * len(lines) / int(options["-batch_size"]))
with open(options["-output"], "w") as output:
    output.writelines(line.upper() for line in lines)
"""


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    """Puts `autotune` and this Python on PATH, and returns a function that adds a program."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    def add(name, text):
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)

    add("autotune", f'#!/bin/sh\nexec {shlex.join(AUTOTUNE)} "$@"\n')
    return add


def blocks(title, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", RECIPES[title], re.S)


def run(commands, expect=0):
    """Runs a block until a command fails, and returns all that it printed."""
    done = subprocess.run(
        ["bash", "-ec", commands], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    print(f"\n$ {commands}{done.stdout}")
    assert done.returncode == expect
    return done.stdout


def test_every_block_of_commands_has_a_test_here():
    assert {title: len(blocks(title)) for title in RECIPES} == {
        "Bulk scoring": 1,
        "Mixed GPU and CPU instances": 2,
        "Choosing a GPU": 1,
        "Translating in several processes": 1,
        "Running a program in several copies": 1,
    }
    assert PAGE.count("```sh") == 6


@pytest.mark.timeout(900)
def test_bulk_scoring(demo_cache):
    triton_wheel.need()
    printed = run(*blocks("Bulk scoring"))

    assert re.search(r"^Send +chunks of", printed, re.M)
    assert autotune_json("report")["verdict"] == "meets_limits"
    limit = re.search(r"max_batch_size: (\d+)", Path("scorer/config.pbtxt").read_text())
    assert int(limit[1]) < 500_000


def test_mixed_instances(fake_gpus, programs):  # noqa: F811
    fake_gpus({})
    programs("tritonserver", "#!/bin/sh\nexit 1\n")  # a dry run starts no server
    doctor, study = blocks("Mixed GPU and CPU instances")
    detector = model(Path("models/detector"), PLAN_ON_A_CPU, "model.plan")

    printed = run(doctor, expect=2)
    assert "a TensorRT plan runs only on a GPU" in " ".join(printed.split())

    remedy = re.search(r'backend: "onnxruntime".*\} \}\n', printed, re.S)[0]
    detector.rename("with-a-plan")
    model(detector, f"max_batch_size: 8\n{FIXED_TENSORS}{remedy}")
    run(doctor)
    plan = run(study)
    assert "gpu_instances" in plan and "cpu_instances" in plan


def test_choosing_a_gpu(fake_gpus):  # noqa: F811
    Path("serve.py").write_text("import os; print('On', os.getenv('CUDA_VISIBLE_DEVICES'))")
    [commands] = blocks("Choosing a GPU")
    assert run(commands).endswith("On None\n")

    _, idle = fake_gpus({"used": 20 * GIB, "load": 90}, {})
    assert run(commands).endswith(f"On {idle}\n")


def test_translating_in_several_processes():
    build = [sys.executable, "-m", "autotune.workloads", "translate", "ende_ct2", "translation"]
    subprocess.run(build, check=True)
    # The demo model knows these words, and translates each by reversing it.
    words, chance = ["bada", "kelo", "mino", "ruta", "tibe"], random.Random(0)
    source = [chance.choices(words, k=chance.randint(3, 12)) for _ in range(300)]
    Path("source.txt").write_text("".join(f"{' '.join(each)}\n" for each in source))

    run(*blocks("Translating in several processes"))

    target = [line.split() for line in Path("target.txt").read_text().splitlines()]
    assert target == [[word[::-1] for word in sentence] for sentence in source]


def test_running_a_program_in_several_copies(programs):
    title = "Running a program in several copies"
    programs("onmt_translate", ONMT_TRANSLATE)
    Path("study.yaml").write_text(*blocks(title, "yaml"))
    corpus = "".join(f"sentence {number}\n" for number in range(3000))
    Path("corpus.tok").write_text(corpus)

    run(*blocks(title))

    assert Path("corpus.out").read_text() == corpus.upper()
