"""The Triton model behind the config of DeepStream's nvinferserver element."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from google.protobuf import text_encoding

from autotune.errors import BadInput
from autotune.servers.triton.syntax import Item, parse


@dataclass(frozen=True)
class Pipeline:
    model: Path
    version: int | None  # None for the latest
    rows: int | None  # the most frames that it sends at once


def _under(blocks: list[Item], *names: str) -> list[Item]:
    for name in names:
        fields = [each for block in blocks for each in block.fields if each.name == name]
        blocks = [item for each in fields for item in each.items]
    return blocks


def is_nvinfer(text: str) -> bool:
    return bool(re.search(r"^\s*\[property\]|^property:\s*$", text, re.MULTILINE))


def is_pipeline(text: str) -> bool:
    return is_nvinfer(text) or bool(re.search(r"^[^#\n]*\binfer_config\s*:?\s*[{<]", text, re.M))


def read_pipeline(path: Path, text: str) -> Pipeline:
    """Its many other fields do not concern us, so it is read with no schema."""
    if is_nvinfer(text):
        raise BadInput(
            f"{path} configures DeepStream's nvinfer element, which does not use Triton.",
            "Give an nvinferserver file or a Triton model's folder, or tune the ONNX file "
            "with --server onnxruntime.",
        )
    root, slips = parse(text)

    def wrong(offset: int, cause: str, remedy: str) -> BadInput:
        line = text.count("\n", 0, offset) + 1
        return BadInput(f"{path}, line {line}: {cause}", remedy)

    def string(items: list[Item]) -> str | None:
        if not items:
            return None
        source = text[items[0].start : items[0].end]
        if items[0].kind != "text":
            raise wrong(items[0].start, f"{source} is not a string.", 'Put it in straight "".')
        return os.fsdecode(text_encoding.CUnescape(source[1:-1]))

    def number(item: Item) -> int:
        source = text[item.start : item.end]
        if not re.fullmatch(r"-?[0-9]{1,18}", source):
            raise wrong(item.start, f"{source} is not a whole number.", "Write one.")
        return int(source)

    if slips:
        raise wrong(*min(slips))
    infer = _under([root], "infer_config")
    triton = _under(infer, "backend", "triton") or _under(infer, "backend", "trt_is")
    name, folder = string(_under(triton, "model_name")), _under(triton, "model_repo", "root")
    direct = "Give --model the model's own folder."
    if not name:
        raise BadInput(f"{path} has no infer_config.backend.triton.model_name.", direct)
    if not folder and (url := string(_under(triton, "grpc", "url"))):
        raise BadInput(
            f"{path} sends to the model {name} on a separate Triton at {url}, and does not say "
            "where that server's repository is.",
            f"On that server's host, give --model the folder REPOSITORY/{name}.",
        )
    if not folder:
        raise BadInput(f"{path} has no model_repo.root for the model {name}.", direct)
    # A relative root starts from the file, or failing that from where the pipeline is started.
    roots = [base / (string([each]) or "") for base in (path.parent, Path.cwd()) for each in folder]
    places = [Path(os.path.realpath(each)) / name for each in roots]
    model = next((place for place in places if place.is_dir()), None)
    if not model:
        cause = f"the model {name} should be in {places[0]}, which is not there."
        raise wrong(folder[0].start, cause, "Mend root or model_name.")
    version = max(map(number, _under(triton, "version")), default=-1)
    rows = max(map(number, _under(infer, "max_batch_size")), default=0)
    return Pipeline(model, version if version > 0 else None, rows if rows > 0 else None)
