"""A launch as shell code. start.sh holds it, and `run` gives it to sh where exec will not do."""

import shlex
from collections.abc import Mapping, Sequence

from autotune.host.process.container_command import engine_process
from autotune.host.process.spawn import binding_words, names, own_environment, parts_of
from autotune.host.process.traits import chrt_words, perl_words
from autotune.launch import TUNABLES, Launch, Process, Symbol, Template

# Each replica leads a session, and has signed in before it lets go of the guard's pipe.
_GUARD = """\
# The guard wakes when this script is gone, even by kill -9, and ends whatever is left.
# Triton's Python backend would leave its shared memory behind.
work=$(mktemp -d)
mkdir "$work/pids"
mkfifo "$work/alive"
setsid sh -c 'trap "" HUP TERM; cat "$0/alive"; pids=$(ls "$0/pids")
    leaked=$(for pid in $pids; do
        for member in $(grep -l ") . [0-9]* $pid " /proc/[0-9]*/stat); do
            grep -o "/dev/shm/triton_[a-z]*_backend_shm_region_[0-9a-f-]*" ${member%stat}maps
        done; done)
    for pid in $pids; do kill -KILL -$pid $pid; done
    rm -rf "$0" $leaked; "$@" >/dev/null' "$work" $last_act 2>/dev/null &
guard=$!
exec 9>"$work/alive"
trap 'exec 9>&-; wait $guard' EXIT
enter=': >"$0/pids/$$"; exec "$@" 9>&-'
pids= status= stop=
send() { kill -$1 $pids 2>/dev/null || :; }
"""
_SERVER_SIGNALS = """\
trap 'stop=${stop:-asked}' INT QUIT TERM
for signal in HUP USR1 USR2; do trap "send $signal" $signal; done
"""
_JOB_SIGNALS = """\
trap 'status=130' INT
trap 'status=143' HUP QUIT TERM
"""
_WATCH = """\
# The first replica to {ending} gives the exit code. The others get SIGTERM, and 30 seconds.
rounds=0
while [ -n "$pids" ] && [ $rounds -lt 150 ]; do
    sleep 0.2 || :
    living=
    for pid in $pids; do
        if kill -0 $pid 2>/dev/null; then living="$living $pid"; continue; fi
        wait $pid{unless_well} status=${{status:-$?}}
        kill -TERM -$pid 2>/dev/null || rm -f "$work/pids/$pid"
    done
    pids=$living
    [ -z "$status" ] || {{ stop=${{stop:-asked}}; rounds=$((rounds + 1)); }}
    [ "$stop" != asked ] || {{ {end}; stop=sent; }}
done
"""
_JOB_ARGUMENTS = """\
[ $# = 2 ] || { echo "Give two files, INPUT and OUTPUT; - is stdin or stdout." >&2; exit 2; }
case $2 in - | /*) output=$2 ;; *) output=$PWD/$2 ;; esac
if [ "$output" != - ] && { [ -d "$output" ] || [ ! -w "$output" ]; }; then
    [ ! -e "$output" ] && [ -w "${output%/*}/" ] || { echo "Cannot write $2." >&2; exit 2; }
fi
[ "$1" = - ] || { [ -r "$1" ] && [ ! -d "$1" ]; } || { echo "Cannot read $1." >&2; exit 2; }
[ "$1" = - ] || exec <"$1"
"""
_SPLIT = r"""
# Lines are dealt like cards, so that the shares are even also when the file is sorted by length.
(cd "$work" && LC_ALL=C awk -v replicas=$replicas '
    NR == 1 && /^(\377\376|\376\377)/ {
        print "The input is UTF-16. Save it as UTF-8." >"/dev/stderr"; exit 2 }
    NR == 1 { sub(/^\357\273\277/, "") }
    { sub(/\r$/, ""); share = sprintf("input-%04d", (NR - 1) % replicas); print >share }')
"""
_MERGE = """\
[ -z "$status" ] || exit $status

lines() { LC_ALL=C awk 'END { print NR }' "$@"; }
no_output() { echo "The command exited with code 0, but wrote no output." >&2; exit 1; }
set --
in_order=true
for share in "$work"/input-*; do
    [ -e "$share" ] || continue
    part=$work/output-${share##*-}
    [ -f "$part" ] || no_output
    [ $(lines "$part") = $(lines "$share") ] || in_order=false
    set -- "$@" "$part"
done
$in_order || [ $(lines "$@") != 0 ] || no_output
[ "$output" = - ] || exec >"$output"
if $in_order; then
    LC_ALL=C awk 'BEGIN {
        for (more = 1; more--;)
            for (n = 1; n < ARGC; n++)
                if ((getline line <ARGV[n]) > 0) { print line; more = 1 } }' "$@"
else
    [ $# = 1 ] || echo "Not one line out for each line in: the replicas' output is joined." >&2
    cat "$@"
fi
"""


def commands(processes: Sequence[Process], files: str, port: str, port_step: int) -> str:
    """Returns the shell code that starts these processes and watches them.

    `files` and `port` are shell words. The script's arguments go to each replica, or name a job's
    files.
    """
    first = processes[0]
    change_folder = f"cd {shlex.quote(first.directory)}\n" if first.directory else ""
    setup = _passing(first) + change_folder
    if first.address is Symbol.INPUT:
        before = (
            f"replicas={len(processes)}\n{_JOB_ARGUMENTS}last_act=\n{_GUARD}{_JOB_SIGNALS}{_SPLIT}"
        )
        starts = (_job(one, files, replica) for replica, one in enumerate(processes))
        watch = _WATCH.format(ending="fail", unless_well=" ||", end="send TERM")
        return "\n".join([before + setup, *starts, watch + _MERGE])
    if len(processes) == 1:
        symbols = {Symbol.FILES: files, Symbol.PORT: port}
        exports = "".join(f"export {variable}\n" for variable in variables(first, symbols))
        return setup + exports + _wrapped("exec", *_command(first, symbols), '"$@"') + "\n"
    before = f"port={port}\nlast_act=\n{_GUARD}{_SERVER_SIGNALS}{setup}"
    return _servers(before, processes, files, port_step, "send TERM")


def container_commands(launch: Launch, files: str, port: str, port_step: int) -> str:
    """Returns the shell code that starts a launch's containers and watches them.

    A container outlives the command that started it, so even a single one gets the guard.
    """
    assert launch.container
    engine = launch.container.engine
    processes = [engine_process(launch, one, ["--rm"]) for one in launch.processes]
    before = (
        f"{_passing(processes[0])}port={port}\nname=autotune-$$-$(date +%s)\n"
        f'names="{" ".join(f"$name-{replica}" for replica in range(len(processes)))}"\n'
        f'last_act="{engine} rm --force $names"\n{_GUARD}{_SERVER_SIGNALS}'
    )
    end = f"{engine} stop $names >/dev/null 2>&1 9>&- || send TERM"
    return _servers(before, processes, files, port_step, end)


def _servers(before: str, processes: Sequence[Process], files: str, step: int, end: str) -> str:
    def symbols(replica: int) -> dict[Symbol, str]:
        port = f"$((port + {replica * step}))"
        return {Symbol.FILES: files, Symbol.PORT: port, Symbol.NAME: f"$name-{replica}"}

    starts = (_start(one, symbols(replica), '"$@"') for replica, one in enumerate(processes))
    watch = _WATCH.format(ending="end", unless_well=" && status=${status:-0} ||", end=end)
    return "\n".join([before, *starts, watch + "exit $status\n"])


def _passing(process: Process) -> str:
    """Exports the variables that come from the script's own. No command line holds their values."""
    words = [f'{name}="${{{ours}:?must be set}}"' for name, ours in process.passed.items()]
    return f"export {' '.join(words)}\n" if words else ""


def variables(process: Process, symbols: Mapping[Symbol, str]) -> list[str]:
    """Spells each variable that the launch sets as NAME=VALUE, for a shell."""
    words = {name: _word(value, symbols) for name, value in own_environment(process).items()}
    # What the launch only adds to keeps the value that the script inherits.
    if process.preload and "LD_PRELOAD" not in process.env:
        words["LD_PRELOAD"] += '"${LD_PRELOAD:+:$LD_PRELOAD}"'
    if process.tunables and TUNABLES not in process.env:
        words[TUNABLES] = f'"${{{TUNABLES}:+${TUNABLES}:}}"{words[TUNABLES]}'
    return [f"{name}={word}" for name, word in words.items()]


def _job(process: Process, files: str, replica: int) -> str:
    reads, writes = (f'"$work/{name}-{replica:04}"' for name in ("input", "output"))
    redirections = "" if names(process, Symbol.INPUT) else f"<{reads} "
    redirections += ">&2" if names(process, Symbol.OUTPUT) else f">{writes}"
    symbols = {Symbol.FILES: files, Symbol.INPUT: reads, Symbol.OUTPUT: writes}
    return f"if [ -e {reads} ]; then\n{_start(process, symbols, redirections)}fi\n"


def _start(process: Process, symbols: Mapping[Symbol, str], last: str) -> str:
    enter = " ".join(["setsid env", *variables(process, symbols), '/bin/sh -c "$enter" "$work"'])
    line = _wrapped(f"{enter} \\\n   ", *_command(process, symbols), last)
    return f'{line} &\npids="$pids $!"\n'


def _wrapped(verb: str, program: str, *arguments: str) -> str:
    return " \\\n    ".join([f"{verb} {program}", *arguments])


def _command(process: Process, symbols: Mapping[Symbol, str]) -> list[str]:
    traits = process.traits
    program, *arguments = (_word(word, symbols) for word in (*perl_words(traits), *process.argv))
    return [" ".join([*binding_words(process), *chrt_words(traits), program]), *arguments]


def _word(template: Template, symbols: Mapping[Symbol, str]) -> str:
    parts = (
        symbols[p] if isinstance(p, Symbol) else p and shlex.quote(p) for p in parts_of(template)
    )
    return "".join(parts) or "''"
