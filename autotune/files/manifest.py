"""YAML for other programs to read: Compose and Kubernetes."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

# Their readers take `y`, `1e3` and `0o17` for other things than text, though PyYAML does not.
_PLAIN = re.compile(r"(?![yYnN]$)([A-Za-z/]|--\w)[\w./@:=-]*", re.ASCII)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = None if _PLAIN.fullmatch(data) else "|" if data.endswith("\n") else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def to_manifest(data: Mapping[str, Any]) -> str:
    return yaml.dump(dict(data), Dumper=_Dumper, sort_keys=False, width=2**30)
