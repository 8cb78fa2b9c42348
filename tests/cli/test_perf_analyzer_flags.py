"""Each flag of perf_analyzer is taken, ignored with a note, or refused by name."""

import json
import re
import subprocess
from fnmatch import fnmatchcase

import pytest

from autotune.cli.bench_perf_analyzer import RULES
from autotune.errors import BadInput
from tests import triton_wheel
from tests.cli.reference import COMMANDS
from tests.load.servers import http_reply, http_server
from tests.load.support import QUICK, plain_bench
from tests.support import REPO, autotune

# From its parser and its manual. A flag that takes a value ends in =.
FLAGS = """
    -v -d -a -z -c= -u= -m= -x= -b= -t= -p= -i= -H= -l= -r= -s= -f= --streaming --max-threads=
    --sequence-length= --percentile= --data-directory= --shape= --measurement-interval=
    --concurrency-range= --latency-threshold= --stability-percentage= --max-trials= --input-data=
    --string-length= --string-data= --async --sync --request-rate-range= --num-of-sequences=
    --binary-search --request-distribution= --request-intervals= --shared-memory=
    --output-shared-memory-size= --service-kind= --model-signature-name=
    --grpc-compression-algorithm= --measurement-mode= --measurement-request-count=
    --triton-server-directory= --model-repository= --sequence-id-range= --ssl-grpc-use-ssl
    --ssl-grpc-root-certifications-file= --ssl-grpc-private-key-file=
    --ssl-grpc-certificate-chain-file= --ssl-https-verify-peer= --ssl-https-verify-host=
    --ssl-https-ca-certificates-file= --ssl-https-client-certificate-file=
    --ssl-https-client-certificate-type= --ssl-https-private-key-file=
    --ssl-https-private-key-type= --verbose-csv --enable-mpi --trace-level= --trace-rate=
    --trace-count= --log-frequency= --collect-metrics --metrics-url= --metrics-interval=
    --sequence-length-variation= --bls-composing-models= --serial-sequences --input-tensor-format=
    --output-tensor-format= --version --profile-export-file= --periodic-concurrency-range=
    --request-period= --request-parameter= --endpoint= --request-count= --warmup-request-count=
    --fixed-schedule --session-concurrency= --grpc-method= --proto=
"""
NAMES = {word.removesuffix("="): word.endswith("=") for word in FLAGS.split()}


def parsed(*words):
    return COMMANDS["bench"].make_context("bench", list(words)).params


@pytest.mark.parametrize("flag", NAMES)
def test_each_flag_has_an_answer(flag, capsys):
    usual = parsed("--seed", "3")
    try:
        given = parsed(flag, *(["7"] if NAMES[flag] else []), "--seed", "3")
    except BadInput as error:
        assert re.fullmatch(f"perf_analyzer's {flag} is not supported: .+", error.message)
        assert error.remedy
        return
    is_ignored = f"{flag} is ignored: " in capsys.readouterr().err
    assert given["seed"] == "3"
    assert (given == usual) == is_ignored


def test_the_real_programs_flags_are_all_listed():
    command, environment = triton_wheel.perf_analyzer_command()
    if not command[0].exists():
        pytest.skip("perf_analyzer is not installed")
    usage = subprocess.run([*command, "--help"], env=environment, capture_output=True, text=True)
    listed = set(re.findall(r"^\s*(--?[\w-]+)", usage.stdout + usage.stderr, re.MULTILINE))
    assert len(listed) > 60 and listed <= NAMES.keys()


def test_the_manual_names_each_flag_and_the_remedies_name_real_ones():
    manual = (REPO / "docs/guides/from-perf-analyzer.md").read_text()
    named = re.findall(r"`(-[\w*-]+)", manual)
    assert not [flag for flag in NAMES if not any(fnmatchcase(flag, name) for name in named)]
    ours = {flag for option in COMMANDS["bench"].params for flag in option.opts}
    assert ours.isdisjoint(RULES)
    for rule in RULES.values():
        advice = re.sub("`.*`", "", f"{rule.reason} {rule.remedy}")
        assert set(re.findall(r"(?<= )--?[a-z-]+", advice)) <= ours


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("-t 4 -z", "--concurrency 4 --input-data zero"),
        ("-vaz -t4 -mranker", "--input-data zero --concurrency 4 -m ranker"),
        ("--max-threads=8 --shared-memory none --trace-level OFF --percentile=-1", ""),
        ("-HA:b --ssl-grpc-use-ssl --ssl-https-verify-peer=0", "--header A:b --tls --insecure"),
        ("--ssl-grpc-root-certifications-file ca --ssl-https-verify-peer 1", "--cacert ca"),
        ("--ssl-https-client-certificate-file c --ssl-grpc-private-key-file k", "--cert c --key k"),
        ("-m -v --shape=--async", "--model-name=-v --shape --async"),
    ],
)
def test_other_spellings(theirs, ours):
    assert parsed(*theirs.split()) == parsed(*ours.split())


def test_a_value_that_looks_like_a_flag_stays_a_value():
    assert parsed("-m", "--streaming")["model_name"] == "--streaming"


@pytest.mark.parametrize("kind", ["openai", "torchserve", "triton_c_api", "dynamic_grpc"])
def test_its_other_kinds_of_service_are_refused_by_name(kind):
    with pytest.raises(BadInput, match=f"--service-kind {kind} is not supported"):
        parsed(f"--service-kind={kind}")


def test_notes_leave_the_json_whole_and_a_refusal_quotes_no_secret():
    with http_server(lambda _: http_reply()) as address:
        done = autotune(*plain_bench(address, *QUICK, "--json", "--async", "-v", "-v", "-t", 2))
        refused = autotune(*plain_bench(address, "--request-parameter", "key:hunter2"), expect=2)
    assert json.loads(done.stdout)["levels"][0]["concurrency"] == 2
    assert done.stderr.count("is ignored") == 2
    assert "parameter is not supported" in refused.stderr and "hunter2" not in refused.stderr
