"""YAML that is read back as it was meant: by us, or by Compose and Kubernetes."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from autotune.files.reading import TYPOGRAPHIC

_TEXT = "tag:yaml.org,2002:str"
# Their readers take `y`, `1e3` and `0o17` for other things than text, though PyYAML does not.
_PLAIN = re.compile(r"(?![yYnN]$)([A-Za-z/]|--\w)[\w./@:=-]*", re.ASCII)


class _Ours(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        unclear = data.startswith(TYPOGRAPHIC) or not data.replace("\n", "").isprintable()
        return self.represent_scalar(_TEXT, data, '"' if unclear else None)


class _Theirs(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = None if _PLAIN.fullmatch(data) else "|" if data.endswith("\n") else '"'
        return self.represent_scalar(_TEXT, data, style)


_Ours.add_representer(str, _Ours.represent_str)
_Theirs.add_representer(str, _Theirs.represent_str)


def to_yaml(data: Mapping[str, Any]) -> str:
    return yaml.dump(dict(data), Dumper=_Ours, sort_keys=False, allow_unicode=True)


def to_manifest(data: Mapping[str, Any]) -> str:
    return yaml.dump(dict(data), Dumper=_Theirs, sort_keys=False, width=2**30)
