"""A server's log keeps the start and the end of its output, and says what lay between."""

import os
import re
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.host.owner import owning
from autotune.host.process.short_log import HEAD_BYTES, TAIL_BYTES, ShortLog
from autotune.launch import Launch, Process, Symbol
from autotune.memory_file import memory_file
from autotune.servers.causes import last_trouble, log_tail
from tests.host.trees import host_at, wait_until

LOG = Path("server.log")
NOTE = re.compile(rb"\n--- autotune dropped ([\d,]+) bytes of output here ---\n")
MOST_BYTES = HEAD_BYTES + TAIL_BYTES + 100
CHATTER = "yes all is well | head -n 1000000"


@pytest.fixture
def owner(host_root):
    with owning(host_at(host_root), "study", writes_knobs=False) as owner:
        yield owner


def shells(*scripts, **more):
    return Launch(tuple(Process(("sh", "-c", script), **more) for script in scripts))


@given(
    writes=st.lists(st.tuples(st.integers(0, 1_200_000), st.booleans()), max_size=5),
    line=st.sampled_from([1, 70, 5000, 10**7]),
)
def test_every_byte_is_kept_or_counted(writes, line):
    file = memory_file("log")
    log, output = ShortLog(file), b""
    for size, then_copy in writes:
        chunk = bytearray(os.urandom(size).replace(b"\n", b" "))
        chunk[line::line] = b"\n" * len(chunk[line::line])
        output += chunk
        os.write(log.spool, chunk)
        if then_copy:
            log.copy()
            assert os.fstat(file).st_size <= MOST_BYTES
    log.flush()
    kept, held = os.pread(file, 2 * MOST_BYTES, 0), os.fstat(log.spool).st_blocks * 512
    os.close(file)
    os.close(log.spool)
    assert held <= 2**21  # a huge page at most
    if len(output) <= HEAD_BYTES + TAIL_BYTES:
        assert kept == output
        return
    head, dropped, tail = NOTE.split(kept)
    assert output.startswith(head) and output.endswith(tail)
    assert len(head) + int(dropped.replace(b",", b"")) + len(tail) == len(output)
    assert min(len(head), len(tail)) >= HEAD_BYTES - 4096 and len(kept) <= MOST_BYTES


@pytest.mark.parametrize("address", [Symbol.PORT, Symbol.PIPE, Symbol.INPUT])
def test_the_first_words_and_the_cause_of_death_outlast_any_chatter(owner, address):
    script = f"exec >&2; echo version 7; {CHATTER}; echo fatal: no model; exit 3"
    with owner.running(shells(script, address=address), LOG, None, inputs=[b""]) as server:
        assert wait_until(server.death) == "exited with code 3"
        assert last_trouble(log_tail(LOG)).text == "fatal: no model"
    head, _, tail = NOTE.split(LOG.read_bytes())
    assert head.startswith(b"version 7\n") and LOG.stat().st_size <= MOST_BYTES
    assert {*head.splitlines()[1:], *tail.splitlines()[:-1]} == {b"all is well"}


def test_a_helper_that_chatters_on_does_not_bury_the_cause(owner):
    helper = f"while [ ! -e go ]; do sleep 0.01; done; {CHATTER}; touch done"
    with owner.running(shells(f"({helper}) & echo fatal: no model; exit 3"), LOG, None) as server:
        wait_until(server.death)
        Path("go").touch()
        wait_until(Path("done").exists)
    assert b"fatal: no model" in LOG.read_bytes() and LOG.stat().st_size <= MOST_BYTES


def test_nor_does_another_replica(owner):
    first = f"while [ ! -e go ]; do sleep 0.01; done; {CHATTER}; touch done; sleep 60"
    with owner.running(shells(first, "echo fatal: no model; exit 3"), LOG, None) as server:
        wait_until(server.death)
        Path("go").touch()
        wait_until(Path("done").exists)
    assert last_trouble(log_tail(LOG)).text == "fatal: no model"


def test_a_server_is_not_held_up_while_no_one_reads_its_output(owner):
    script = f"kill -STOP $PPID; {CHATTER}; touch done; sleep 60"
    with owner.running(shells(script), LOG, None):
        wait_until(Path("done").exists)
    assert NOTE.search(LOG.read_bytes())


def test_lines_that_are_sent_to_dev_stderr_are_whole(owner):
    wait = f"while [ ! -s {LOG} ]; do sleep 0.01; done"
    script = f"echo starting >/dev/stderr; {wait}; echo fatal: a longer line >/dev/stderr"
    with owner.running(shells(script), LOG, None) as server:
        wait_until(server.death)
    assert LOG.read_text() == "starting\nfatal: a longer line\n"


def test_a_log_that_cannot_be_written_does_not_end_the_server(owner):
    code = (
        "import os, resource\n"
        "resource.prlimit(os.getppid(), resource.RLIMIT_FSIZE, (10, 10))\n"
        "print('x' * 3_000_000); raise SystemExit(5)"
    )
    with owner.running(Launch((Process((sys.executable, "-S", "-c", code)),)), LOG, None) as server:
        assert wait_until(server.death) == "exited with code 5"
    assert LOG.read_text() == "x" * 10
