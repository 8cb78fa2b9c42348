"""JSON Schemas of the study file and the profile, as people write them.

`python -m autotune.files.schema` writes them again from the records.
"""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic.json_schema import GenerateJsonSchema

from autotune.files.fields import FORMS, Record, Schema
from autotune.files.profile import Profile
from autotune.files.study_file import FILL_IN, StudySpec

Name = Literal["study", "profile"]

FOLDER = Path(__file__).parent.parent / "schemas"
RECORDS: dict[Name, type[Record]] = {"study": StudySpec, "profile": Profile}


def schema_text(name: Name) -> str:
    """The schema that ships."""
    return (FOLDER / f"{name}.schema.json").read_text(encoding="utf-8")


def generate(name: Name) -> str:
    schema = RECORDS[name].model_json_schema(schema_generator=_AsWritten)
    if name == "study":
        del schema["required"]  # flags may name the server
        load = schema["$defs"]["LoadSpec"]["properties"]
        load["concurrency"]["anyOf"].append({"const": FILL_IN})
    title = "autotune study file" if name == "study" else "autotune profile"
    head = {"$schema": _AsWritten.schema_dialect, "title": title}
    schema = _by_name(schema)
    definitions = {"$defs": schema.pop("$defs") | FORMS}
    return json.dumps(head | schema | definitions, indent=2) + "\n"


def _by_name(part: Any) -> Any:
    if isinstance(part, list):
        return [_by_name(each) for each in part]
    if not isinstance(part, dict):
        return part
    name = next((name for name, form in FORMS.items() if form == part), None)
    return {"$ref": f"#/$defs/{name}"} if name else {k: _by_name(v) for k, v in part.items()}


class _AsWritten(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> Schema:
        """A key with nothing after it takes its default, which its description gives."""
        return self.get_flattened_anyof([self.generate_inner(schema["schema"]), {"type": "null"}])

    def model_schema(self, schema: Any) -> Schema:
        keys = super().model_schema(schema) | {"additionalProperties": False}
        del keys["title"]
        short_forms = schema["cls"].short_forms()
        return {"anyOf": [keys, *short_forms]} if short_forms else keys

    def get_flattened_anyof(self, schemas: list[Schema]) -> Schema:
        members = [each for schema in schemas for each in schema.get("anyOf", [schema])]
        return {"anyOf": [each for n, each in enumerate(members) if each not in members[:n]]}


if __name__ == "__main__":
    for each in RECORDS:
        (FOLDER / f"{each}.schema.json").write_text(generate(each), encoding="utf-8")
