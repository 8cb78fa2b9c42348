"""TF Serving's models.config: the model that is tuned, and the others that are kept beside it."""

import os
import re
from collections.abc import Callable, Collection
from copy import deepcopy
from pathlib import Path
from textwrap import indent
from typing import Any

from google.protobuf import text_format
from google.protobuf.text_encoding import CEscape

from autotune.errors import BadInput, Problem, nearest_name
from autotune.files.study_file import ServerSpec
from autotune.load.tf_protos import model_server_config_pb2
from autotune.servers.server import on_host
from autotune.servers.tfserving.files import TextFile, is_models_file, one_line

_EXAMPLE = 'model_config_list { config { name: "ranker" base_path: "/models/ranker" } }'


class Models:
    """With no file, it is the one model alone."""

    def __init__(self, file: TextFile | None, name: str | None) -> None:
        self._file, self._config = file, model_server_config_pb2.ModelServerConfig()
        entries = self._config.model_config_list.config
        if file is None:
            self._own = entries.add(model_platform="tensorflow")
            return
        entries = file.parse(self._config, _EXAMPLE).model_config_list.config
        names = [entry.name for entry in entries]
        if not names:
            raise BadInput(f"{file.place} lists no model.", f"Write it like {_EXAMPLE}")
        if twice := next((each for each in names if names.count(each) > 1), None):
            raise file.error(_quoted(twice), f"the model {twice} is listed twice", "Keep one.")
        if name is None and len(names) > 1:
            raise BadInput(
                f"{file.place} lists {len(names)} models: {', '.join(names)}.",
                "Choose the one to tune with -m NAME. The others stay loaded beside it.",
            )
        if name is not None and name not in names:
            raise BadInput(f"{file.place} lists no model {name}.", nearest_name(name, names))
        self._own = entries[names.index(name) if name is not None else 0]

    @property
    def name(self) -> str:
        return str(self._own.name)

    @property
    def base_path(self) -> str:
        return str(self._own.base_path)

    @property
    def others(self) -> list[Any]:
        return [each for each in self._config.model_config_list.config if each.name != self.name]

    def move(self, to: Callable[[str], str]) -> None:
        for entry in self._config.model_config_list.config:
            entry.base_path = to(entry.base_path)

    def local_base(self) -> str:
        assert self._file
        base, where = self.base_path, _quoted(self.base_path or self.name)
        if "://" in base:
            cause = f"the model {self.name} is on {base.partition('://')[0]}://, not on this host"
            remedy = "Give a local copy with --model, and name this file in server.models_file."
            raise self._file.error(where, cause, remedy)
        if not os.path.isabs(base):
            cause = f"the base_path of {self.name} is not a full path, as TF Serving demands"
            raise self._file.error(where, cause, "Start it with a slash.")
        return base

    def served(self, present: Collection[int]) -> list[int]:
        """Those of the `present` versions that its policy loads, lowest first."""
        policy = self._own.model_version_policy
        if policy.HasField("specific"):
            return sorted(set(policy.specific.versions).intersection(present))
        return sorted(present)[
            0 if policy.HasField("all") else -(policy.latest.num_versions or 1) :
        ]

    def pin(self, version: int, present: Collection[int] | None) -> None:
        """To what is served now, so that a version that lands midway is not."""
        policy = self._own.model_version_policy
        served = list(policy.specific.versions) if present is None else self.served(present)
        pinned = served if version in served else [version]
        policy.specific.versions[:] = pinned
        for label, labelled in list(self._own.version_labels.items()):
            if labelled not in pinned:
                del self._own.version_labels[label]

    def stored(self) -> str | None:
        """For a resolved spec, whose `model` is the base path."""
        config = deepcopy(self._config)
        for entry in config.model_config_list.config:
            if entry.name == self.name:
                entry.ClearField("base_path")
        return one_line(config) if self._file else None

    def problems(self, embedded: bool) -> list[Problem]:
        others = self.others
        if embedded and others:
            return [Problem(f"The embedded engine loads {self.name} alone, without the others.")]
        if remote := [each.name for each in others if "://" in each.base_path]:
            cause = f"Trials do not load what is not on this host: {', '.join(remote)}."
            return [Problem(cause, "Exports keep it.")]
        return []

    def text(self, name: str, base: Path, private: bool) -> str:
        blocks = []
        for entry in map(deepcopy, self._config.model_config_list.config):
            if private:
                entry.ClearField("logging_config")  # its files are the live server's
            if entry.name == self.name:
                blocks.append(_own_block(entry, name, base))
            elif not (private and "://" in entry.base_path):
                blocks.append(text_format.MessageToString(entry))
        configs = "".join(f"config {{\n{indent(block, '  ')}}}\n" for block in blocks)
        return (
            "# Pins the version, and wins over --model_name and --model_base_path.\n"
            f"model_config_list {{\n{indent(configs, '  ')}}}\n"
        )


def open_models(spec: ServerSpec) -> tuple[Models, str | None]:
    """Also the model's folder, or its demo. `model` may be the file, or a copy of what it names."""
    path, model = spec.models_file, spec.model
    if model and is_models_file(model):
        path, model = model, None
    file = TextFile.of(path, spec.models_config, "models_config")
    models = Models(file, spec.model_name)
    if path:  # the text of a resolved spec has been through this
        models.move(lambda base: on_host(base, spec.container))
    return models, model or (models.local_base() if file else None)


def _own_block(entry: Any, name: str, base: Path) -> str:
    """By hand, since a path need not be UTF-8, as a message's strings must."""
    escaped = [CEscape(os.fsencode(text), as_utf8=False) for text in (name, base)]
    policy = one_line(entry.model_version_policy)
    for field in ("name", "base_path", "model_version_policy"):
        entry.ClearField(field)
    return (
        f'name: "{escaped[0]}"\nbase_path: "{escaped[1]}"\n'
        f"{text_format.MessageToString(entry)}model_version_policy {{ {policy} }}\n"
    )


def _quoted(text: str) -> str:
    return f"[\"']{re.escape(text)}[\"']"
