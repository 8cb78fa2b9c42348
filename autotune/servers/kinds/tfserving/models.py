"""TF Serving's models.config: the model that is tuned, and the others that are kept beside it."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.text_encoding import CEscape

from autotune.errors import BadInput, Problem, nearest_name
from autotune.files.server_section import ServerSpec
from autotune.launch import Symbol
from autotune.load.protocols.tf_protos import model_server_config_pb2
from autotune.servers.kinds.tfserving.keys import keys_in
from autotune.servers.kinds.tfserving.mirror import Mirror
from autotune.servers.pbtxt.file import LARGEST, ProtoFile, Remark, as_error, read_as_saved, refuse
from autotune.servers.pbtxt.reading import Dialect, read_message
from autotune.servers.pbtxt.schema import one_line

_EXAMPLE = 'model_config_list { config { name: "ranker" base_path: "/models/ranker" } }'
_DIALECT = Dialect(
    "TF Serving",
    "models.config",
    wanted=f"Write it like {_EXAMPLE}",
    unknown="Remove it.",
    choices={"model_platform": ("tensorflow",)},
)


def is_models_file(path: str) -> bool:
    """Returns whether `path` is a file that holds a model_config_list."""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            return b"model_config_list" in file.read(LARGEST)
    return False


def parse_models(text: str, path: Path) -> ProtoFile:
    """Parses a models.config, and raises BadInput for a mistake in it."""
    file = read_message(text, path, model_server_config_pb2.ModelServerConfig(), _DIALECT)
    refuse(file.mistakes, str(path))
    return file


class Models:
    """The models that TF Serving loads, one of which is tuned. With no file, it is alone."""

    def __init__(self, file: ProtoFile | None, name: str | None) -> None:
        self._file = file
        self._config = file.config if file else model_server_config_pb2.ModelServerConfig()
        entries = self._config.model_config_list.config
        if file is None:
            self._tuned_entry = entries.add(model_platform="tensorflow")
            return
        names = [entry.name for entry in entries]
        if not names:
            raise BadInput(f"{file.path} lists no model.", _DIALECT.wanted)
        for at, each in enumerate(names):
            if each in names[:at]:
                cause = f"the model {each} is listed twice."
                raise as_error(self._remark(at, "name", cause, "Keep one."))
        if name is None and len(names) > 1:
            raise BadInput(
                f"{file.path} lists {len(names)} models: {', '.join(names)}.",
                "Choose the one to tune with -m NAME. The others stay loaded beside it.",
            )
        if name is not None and name not in names:
            raise BadInput(f"{file.path} lists no model {name}.", nearest_name(name, names))
        self._tuned_entry = entries[names.index(name) if name is not None else 0]

    @property
    def name(self) -> str:
        return str(self._tuned_entry.name)

    @property
    def base_path(self) -> str:
        return str(self._tuned_entry.base_path)

    @property
    def others(self) -> list[Any]:
        """Returns the entries of the models that are not tuned."""
        return [each for each in self._config.model_config_list.config if each.name != self.name]

    def move(self, to: Callable[[str], str]) -> None:
        """Replaces each model's base path with what `to` makes of it."""
        for entry in self._config.model_config_list.config:
            entry.base_path = to(entry.base_path)

    def anchor(self, folder: Path | None) -> None:
        """Makes each relative base path absolute, starting from `folder`.

        A text with no file of its own has no folder, and a relative path in it is refused.
        """
        assert self._file
        for at, entry in enumerate(self._config.model_config_list.config):
            base = entry.base_path
            if not base or os.path.isabs(base) or "://" in base:
                continue
            cause = f"TF Serving refuses the base_path of {entry.name}, which is not a full path"
            if folder is None:
                raise as_error(self._remark(at, "base_path", f"{cause}.", "Start it with a /."))
            entry.base_path = os.path.abspath(folder / os.path.expanduser(base))
            cause += ", though a study reads it from this file's folder."
            remedy = f'Write "{entry.base_path}".'
            self._file.warnings.append(self._remark(at, "base_path", cause, remedy))

    def local_base(self) -> str:
        """Returns the tuned model's base path, and raises BadInput unless it is a local one."""
        base = self.base_path
        if base and "://" not in base:
            return base
        cause, remedy = f"the model {self.name} has no base_path.", "Add it."
        if base:
            cause = f"the model {self.name} is on {base.partition('://')[0]}://, not on this host."
            remedy = "Give a local copy with --model, and name this file in server.models_file."
        at = [entry.name for entry in self._config.model_config_list.config].index(self.name)
        raise as_error(self._remark(at, "base_path", cause, remedy))

    def _remark(self, at: int, field: str, cause: str, remedy: str) -> Remark:
        assert self._file
        return self._file.remark(("model_config_list", "config", at, field), cause, remedy)

    def served(self, present: Collection[int]) -> list[int]:
        """Returns those of the `present` versions that the policy loads, lowest first."""
        return served_versions(self._tuned_entry, present)

    def pin(self, version: int, present: Collection[int] | None) -> None:
        """Pins the versions that are served now, so that one that lands midway is not.

        If `version` is not among them, it is pinned alone.
        """
        policy = self._tuned_entry.model_version_policy
        served = list(policy.specific.versions) if present is None else self.served(present)
        pin_entry(self._tuned_entry, served if version in served else [version])

    def stored(self) -> str | None:
        """Returns the file as one line for a resolved spec, or None if there is no file.

        The tuned model's base path is left out, since that is the spec's `model`.
        """
        config = deepcopy(self._config)
        for entry in config.model_config_list.config:
            if entry.name == self.name:
                entry.ClearField("base_path")
        return one_line(config) if self._file else None

    def problems(self, embedded: bool) -> list[Problem]:
        """Returns the file's warnings, and one for any models that a trial does not load."""
        found: list[Problem] = [*self._file.warnings] if self._file else []
        if embedded and self.others:
            cause = f"The embedded engine loads {self.name} alone, without the others."
            found.append(Problem(cause))
        elif remote := [each.name for each in self.others if "://" in each.base_path]:
            cause = f"A study does not load what is not on this host: {', '.join(remote)}."
            found.append(Problem(cause, "Exports keep it."))
        return found

    @property
    def pinned(self) -> list[int]:
        """Returns the versions of the tuned model that are served."""
        return list(self._tuned_entry.model_version_policy.specific.versions)

    def text(
        self, name: str, base: Path, private: bool, mirrors: Mapping[str, Mirror]
    ) -> tuple[str | Symbol, ...]:
        """Returns a models.config that serves the tuned model as `name` from `base`.

        A `private` one, for a trial or a rehearsal, has no request log and no remote model.
        A model that has a mirror is served from that.
        """
        parts: list[str | Symbol] = [
            "# Pins the version, and wins over --model_name and --model_base_path.\n"
            "model_config_list {\n"
        ]
        for entry in map(deepcopy, self._config.model_config_list.config):
            is_tuned = entry.name == self.name
            served_as = name if is_tuned else entry.name
            if private:
                entry.ClearField("logging_config")  # its files are the live server's
            if mirror := mirrors.get(served_as):
                entry.model_version_policy.specific.versions[:] = mirror.versions
                parts += _pinned_block(entry, served_as, (Symbol.FILES, f"/{mirror.folder}"))
            elif is_tuned:
                parts += _pinned_block(entry, name, (_escaped(base),))
            elif not (private and "://" in entry.base_path):
                parts.append(f"  config {{\n{text_format.MessageToString(entry, indent=4)}  }}\n")
        return (*parts, "}\n")


def pin_entry(entry: Any, versions: Sequence[int]) -> None:
    """Makes an entry serve these versions alone, and drops the labels of any others."""
    entry.model_version_policy.specific.versions[:] = versions
    for label, labelled in list(entry.version_labels.items()):
        if labelled not in versions:
            del entry.version_labels[label]


def served_versions(entry: Any, present: Collection[int]) -> list[int]:
    """Returns those of the `present` versions that an entry's policy loads, lowest first."""
    policy = entry.model_version_policy
    if policy.HasField("specific"):
        return sorted(set(policy.specific.versions).intersection(present))
    if policy.HasField("all"):
        return sorted(present)
    latest = policy.latest.num_versions or 1
    return sorted(present)[-latest:]


def open_models(spec: ServerSpec) -> tuple[Models, str | None]:
    """Returns a spec's models, and the tuned model's folder or its demo.

    The spec's `model` may be the models.config, or a copy of what that names.
    """
    own = keys_in(spec)
    path, model = own.models_file, spec.model
    name = spec.model_name or next(iter(spec.mix_models), None)
    # By its name too, so that one that is not UTF-8, or is misspelt, is refused for that.
    if model and (is_models_file(model) or (model.endswith(".config") and os.path.isfile(model))):
        path, model = model, None
    if path:
        models = Models(parse_models(read_as_saved(Path(path)), Path(path)), name)
        # The text of a resolved spec has been through both.
        models.move(spec.container.on_host)
        models.anchor(Path(path).parent)
    elif own.models_config:
        file = parse_models(own.models_config, Path("server.models_config"))
        models = Models(file, name)
        models.anchor(None)
    else:
        return Models(file=None, name=None), model
    return models, model or models.local_base()


def _pinned_block(entry: Any, name: str, base: Sequence[str | Symbol]) -> list[str | Symbol]:
    """Returns the text of an entry whose versions are pinned.

    It is written by hand, since a path need not be UTF-8, as a message's strings must.
    """
    policy = one_line(entry.model_version_policy)
    for field in ("name", "base_path", "model_version_policy"):
        entry.ClearField(field)
    rest = text_format.MessageToString(entry, indent=4)
    return [
        f'  config {{\n    name: "{_escaped(name)}"\n    base_path: "',
        *base,
        f'"\n{rest}    model_version_policy {{ {policy} }}\n  }}\n',
    ]


def _escaped(text: str | Path) -> str:
    return CEscape(os.fsencode(text), as_utf8=False)
