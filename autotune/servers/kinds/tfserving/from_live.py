"""A running TF Serving's flags and files, as a study's server and baseline."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from autotune.errors import BadInput, nearest_name
from autotune.servers.kinds.tfserving.args import (
    EMBEDDED_MODULE,
    PLATFORM,
    REST_PORT,
    SESSION,
    SOCKET,
    TAKEN,
    inert_knobs,
    is_on,
    read_flags,
)
from autotune.servers.kinds.tfserving.batching import (
    USUAL_BATCHING,
    batching_values,
    parse_batching,
)
from autotune.servers.kinds.tfserving.flag_names import unknown_flags
from autotune.servers.kinds.tfserving.kind import PROGRAM
from autotune.servers.kinds.tfserving.knobs import INTER_OP, INTRA_OP, ONEDNN
from autotune.servers.kinds.tfserving.models import Models, parse_models
from autotune.servers.live.draft import Draft
from autotune.servers.live.model_place import check_unchanged, place_model
from autotune.servers.live.process import env_of, program_index
from autotune.servers.live.reader import LiveReader
from autotune.servers.live.subject import Subject
from autotune.servers.pbtxt.file import read_as_saved
from autotune.servers.pbtxt.schema import one_line
from autotune.servers.programs import find_program

_USUAL_PORT = "8500"
_ITSELF = "/proc/self/"  # how an exported start.sh names its own folder


class TfServingReader(LiveReader):
    def describe(self, subject: Subject, draft: Draft, model_name: str | None) -> None:
        flags, ignored = read_flags(subject.arguments)
        if ignored:
            named = ", ".join(word.partition("=")[0] for word in ignored if word.startswith("-"))
            draft.note(
                f"TF Serving reads only --flag=value, so it passed over {named or 'a lone word'}.",
                "So does the baseline.",
            )
        for problem in unknown_flags(flags):
            draft.note(problem.cause, problem.remedy)
        _copy_model(subject, draft, flags, model_name)
        inert = inert_knobs(flags)
        if not flags.get(PLATFORM):
            _copy_threads(draft, flags)
            _copy_batching(subject, draft, flags)
        draft.baseline = {
            name: value for name, value in draft.baseline.items() if name not in inert
        }
        for problem in set(inert.values()):
            draft.note(f"Not tuned: {', '.join(inert)}: {problem.cause}.", problem.remedy)
        if (onednn := draft.env.get(ONEDNN, "").lower()) in ("0", "1", "false", "true"):
            draft.baseline[ONEDNN] = int(onednn in ("1", "true"))
            del draft.env[ONEDNN]

        if flags.get("port", _USUAL_PORT) != _USUAL_PORT or flags.get(SOCKET):
            draft.note(
                f"Its own gRPC address is left out, and exports listen on port {_USUAL_PORT}.",
                "For another, add --port or --grpc_socket_path to server.args.",
            )
        draft.server["args"] = draft.sieve.words(
            [
                f"--{name}={subject.absolute(value) if value and name.endswith('_file') else value}"
                for name, value in flags.items()
                if name not in (*TAKEN, "port", SOCKET)
            ]
        )
        if draft.server["args"]:
            rest = " Only exports open the REST port." if REST_PORT in flags else ""
            draft.comments["args"] = f"Its flags that are not tuned.{rest}"

    def knows_flags(self, pid: int, argv: Sequence[str]) -> bool:
        if not any(
            word.startswith(("--model_base_path=", "--model_config_file=")) for word in argv
        ):
            return False
        is_binary = program_index(argv) == 0
        return is_binary or bool(find_program(PROGRAM, "/", env_of(pid).get("PATH", "")))

    def describe_program(self, subject: Subject, draft: Draft) -> None:
        if subject.program == EMBEDDED_MODULE:
            draft.server["embedded"] = True
            return
        super().describe_program(subject, draft)
        binary = draft.server["binary"]
        if binary and os.path.realpath(binary) == subject.executable:
            draft.env.pop("PATH", None)  # it starts no other program

    def passes_flags_on(self, subject: Subject, entry_point: Sequence[str]) -> bool:
        # The last of two flags wins, so any script that hands on its arguments will do.
        for word in entry_point:
            with suppress(OSError), open(subject.through_proc(word), "rb") as file:
                if re.match(rb"#!.*\$\{?@", file.read(2**16), re.DOTALL):
                    return True
        return False


def _copy_model(subject: Subject, draft: Draft, flags: dict[str, str], name: str | None) -> None:
    """Writes the model to tune, and the config of the others that are loaded beside it."""
    if not (path := flags.get("model_config_file")):
        served = flags.get("model_name", "default")
        if name not in (None, served):
            raise BadInput(f"The server has no model {name}.", nearest_name(name or "", [served]))
        if not flags.get("model_base_path"):
            raise BadInput(
                f"The server of {subject.label} names no model.",
                "It needs --model_base_path=PATH or --model_config_file=PATH.",
            )
        place_model(subject, draft, flags["model_base_path"], served)
        return
    text, where = _read_config(subject, draft, path)
    models = Models(parse_models(text, where), name)
    models.move(lambda base: _outside(subject, base))
    place_model(subject, draft, models.base_path, models.name)
    key = "models_file" if subject.on_host(path) and _ITSELF not in text else "models_config"
    if key == "models_file":
        draft.server[key] = subject.on_host(path)
    else:
        models.move(lambda base: draft.sieve.url("a model", subject.on_host(base) or base))
        draft.server[key] = models.stored()
    if models.others:
        draft.comments[key] = "Its other models stay loaded, in studies and in exports."


def _outside(subject: Subject, path: str) -> str:
    """Gives the path by which another process finds what the server names through /proc/self."""
    if not path.startswith(_ITSELF):
        return path
    return os.path.realpath(f"/proc/{subject.pid}/{path.removeprefix(_ITSELF)}")


def _copy_threads(draft: Draft, flags: dict[str, str]) -> None:
    """Writes the sizes of the two pools into the baseline, as the server works them out."""
    intra, inter, session = (_number(flags, name) for name in (INTRA_OP, INTER_OP, SESSION))
    if intra <= 0 and inter <= 0:
        intra = inter = max(0, session)  # either pool's own flag silences this one
    # Beside a count of intra-op threads, -1 gives an inter-op pool of one.
    draft.baseline |= {INTRA_OP: max(0, intra), INTER_OP: 1 if inter < 0 else inter}


def _number(flags: dict[str, str], name: str) -> int:
    try:
        return int(flags.get(name, "0"))
    except ValueError:
        raise BadInput(f"Its --{name} is not a whole number.", "Is this TF Serving?") from None


def _copy_batching(subject: Subject, draft: Draft, flags: dict[str, str]) -> None:
    """Writes the batching into the baseline, and keeps the fields that are not tuned."""
    if not is_on(flags.get("enable_batching")):
        return
    draft.baseline["enable_batching"] = True
    if path := flags.get("batching_parameters_file"):
        own = parse_batching(*_read_config(subject, draft, path)).config
        draft.baseline |= batching_values(own)
        key = "batching_file" if subject.on_host(path) else "batching_config"
        draft.server[key] = subject.on_host(path) or one_line(own)
        draft.comments[key] = "The fields that are not tuned are kept."
    else:  # which tells a launch that the other models are batched too
        draft.server["batching_config"] = USUAL_BATCHING


def _read_config(subject: Subject, draft: Draft, path: str) -> tuple[str, Path]:
    """Returns the text of a file that the server reads, and the path to name in messages."""
    if "://" in path:
        raise BadInput(
            f"Its file {draft.sieve.url('a file', path)} is not on this host.",
            "Make a local copy, and name it in server.models_file or server.batching_file.",
        )
    local = subject.readable(path)
    check_unchanged(subject, draft, local)
    return read_as_saved(Path(local)), Path(subject.on_host(path) or path)
