"""A running Triton's flags and repositories, as a study's server."""

import os
from collections.abc import Sequence
from dataclasses import replace

from autotune.errors import BadInput, nearest_name
from autotune.servers.kinds.triton.args import TAKEN
from autotune.servers.kinds.triton.config import CONFIG
from autotune.servers.kinds.triton.endpoints import PORTS
from autotune.servers.kinds.triton.flags import REPOSITORY, Flag, read_flags, values_of
from autotune.servers.live.draft import Draft
from autotune.servers.live.model_place import check_unchanged, place_model
from autotune.servers.live.reader import LiveReader
from autotune.servers.live.subject import Subject

_PATHS = ("-directory", "-file", "-cert", "-server-key")  # how the flags that name one end


class TritonReader(LiveReader):
    def describe(self, subject: Subject, draft: Draft, model_name: str | None) -> None:
        flags = read_flags(subject.arguments)[0]
        _copy_model(subject, draft, flags, model_name)
        if not subject.container and subject.cwd != "/" and os.path.isdir(subject.cwd):
            draft.server["directory"] = subject.cwd
            draft.comments["directory"] = "Where it runs, since a model may open a relative path."
        ports = {f"{name}-port": str(port) for name, port in PORTS.items()}
        if any(flag.name in ports and flag.value != ports[flag.name] for flag in flags):
            draft.note(
                f"Its own ports are left out, and exports listen on {', '.join(ports.values())}.",
                "For others, add --http-port, --grpc-port or --metrics-port to server.args.",
            )
        kept = [
            replace(flag, value=subject.absolute(flag.value))
            if flag.value and flag.name.endswith(_PATHS)
            else flag
            for flag in flags
            if flag.name not in (*TAKEN, *ports)
        ]
        draft.server["args"] = draft.sieve.words(list(map(str, kept)))
        draft.comments["args"] = (
            "Its flags that are not tuned. Studies go without those for addresses, log and trace "
            "files, TLS, the cache and model control."
        )
        draft.comments["baseline"] = f"What runs today. The rest is in {CONFIG}, and in the kernel."

    def knows_flags(self, pid: int, argv: Sequence[str]) -> bool:
        renamed = os.path.basename(argv[0]).startswith("triton")
        return renamed and any(word.startswith("--model-") for word in argv)


def _copy_model(subject: Subject, draft: Draft, flags: Sequence[Flag], name: str | None) -> None:
    """Writes the model to tune, and which others are loaded beside it."""
    repositories = values_of(flags, REPOSITORY)
    if not repositories:
        raise BadInput(f"The server of {subject.label} names no repository.", "Is this Triton?")
    remote = [each for each in repositories if "://" in each]
    folders = {
        model: os.path.join(repository, model)
        for repository in repositories
        if repository not in remote
        for model in _models_in(subject.readable(repository))
    }
    # In explicit mode a client may have loaded any other, so -m may name that too.
    explicit = values_of(flags, "model-control-mode")[-1:] == ["explicit"]
    loaded = [each for each in values_of(flags, "load-model") if explicit and each != "*"]
    served = list(dict.fromkeys(loaded or folders))
    if name is None and len(served) > 1:
        raise BadInput(
            f"The server has {len(served)} models: {', '.join(served)}.",
            "Choose the one to tune with -m NAME.",
        )
    name = name or next(iter(served), None)
    if name in folders:
        place_model(subject, draft, folders[name], name)
        check_unchanged(subject, draft, subject.readable(os.path.join(folders[name], CONFIG)))
    elif remote:
        place_model(subject, draft, remote[0], name)
    elif name and folders:
        raise BadInput(f"The server has no model {name}.", nearest_name(name, folders))
    else:
        raise BadInput(f"There is no model in {', '.join(repositories)}.", "Check the server.")
    _copy_repositories(subject, draft, repositories, name if name in folders else None)
    if explicit and "*" not in values_of(flags, "load-model"):
        kept = draft.server["repositories"]
        has_remote = any("://" in each for each in kept)
        found = [each for each in loaded if has_remote or _is_on_host(subject, folders.get(each))]
        draft.server["load_models"] = found or ([name] if name else [])
        draft.comments["load_models"] = "What it loads as it starts. Add any that a client loaded."


def _copy_repositories(
    subject: Subject, draft: Draft, repositories: Sequence[str], local_model: str | None
) -> None:
    """Writes down the repositories whose models an export can go on serving."""
    kept, lost = [], []
    for repository in repositories:
        path = subject.on_host(repository)
        if path and "://" in path:
            path = draft.sieve.url("a repository", path)
        # A remote repository may hold the study's own model, which must not be served twice.
        if path and (local_model or "://" not in path):
            kept.append(path)
        else:
            lost.append(path or repository)
    draft.server["repositories"] = kept
    draft.comments["repositories"] = "Exports go on serving the other models in these."
    if lost:
        draft.note(
            f"Exports load no other model of {', '.join(lost)}.",
            "To keep them, put a local copy in server.repositories, "
            "or apply an export's config.diff to your own repository.",
        )


def _is_on_host(subject: Subject, folder: str | None) -> bool:
    return bool(folder and subject.on_host(folder))


def _models_in(repository: str) -> list[str]:
    try:
        entries = list(os.scandir(repository))
    except OSError as error:
        raise BadInput(f"Cannot read {repository}: {error.strerror}.", "Check the path.") from None
    return sorted(each.name for each in entries if each.is_dir() and each.name[0] != ".")
