"""An ensemble's steps, and how they fit its members."""

from collections.abc import Iterator
from typing import Any

from autotune.errors import nearest_name
from autotune.servers.triton.checks.tensors import COMPLETING
from autotune.servers.triton.config import Key, ModelFile, Remark
from autotune.servers.triton.folder import ModelFolder

BLOCK = "ensemble_scheduling"


def mistakes(model: ModelFolder, file: ModelFile) -> Iterator[Remark]:
    config = file.config
    steps = config.ensemble_scheduling.step
    if model.backend != "ensemble":
        return
    if config.platform != "ensemble" and file.is_sure("platform"):
        remedy = 'Write `platform: "ensemble"`, and no backend.'
        yield file.remark((BLOCK,), f"{BLOCK} needs the platform ensemble.", remedy)
    for name in ("instance_group", "optimization", "model_warmup"):
        if any(known.name == name for known, _ in config.ListFields()):
            key = (name,) if (name,) in file.places else (name, 0)
            yield file.remark(key, f"An ensemble may have no {name}.", "Move it to the members.")
    if not file.is_sure(BLOCK):
        return
    if not steps:
        key = (BLOCK,) if (BLOCK,) in file.places else ("platform",)
        yield file.remark(key, "The ensemble has no step.", f"List its members in {BLOCK}.")
    elif file.is_sure("input") and file.is_sure("output"):
        yield from _wiring(file)
    for at, step in enumerate(steps):
        key = (BLOCK, "step", at)
        if not step.model_name:
            yield file.remark(key, "A step has no model_name.", "Add it.")
        elif not model.bare:
            yield from _member(model, file, key, step)


def _wiring(file: ModelFile) -> Iterator[Remark]:
    config = file.config
    steps = config.ensemble_scheduling.step
    made = {name for step in steps for name in step.output_map.values()}
    known = made | {tensor.name for tensor in config.input}
    for at, step in enumerate(steps):
        for name, tensor in sorted(step.input_map.items()):
            if tensor not in known:
                cause = f"{tensor} is neither an input of the ensemble nor a step's output."
                key = (BLOCK, "step", at, "input_map", name)
                yield file.remark(key, cause, nearest_name(tensor, known))
    for at, tensor in enumerate(config.output):
        if tensor.name not in made:
            cause = f"No step gives the output {tensor.name}."
            yield file.remark(("output", at), cause, "Make it a value in a step's output_map.")


def _member(model: ModelFolder, file: ModelFile, key: Key, step: Any) -> Iterator[Remark]:
    member, named = model.member(step.model_name), (*key, "model_name")
    said = f"`{file.spelt(*named)}`"
    if not member:
        yield file.remark(named, f"{said} is not in {model.repository}.", "Put its folder there.")
        return
    inside = [member, *member.members()]
    if any(each.name == model.name for each in inside):
        yield file.remark(named, f"{said} makes the ensemble contain itself.", "Remove the step.")
    served = member.served_versions
    if step.model_version > 0 and served and step.model_version not in served:
        cause = f"`{file.spelt(*key, 'model_version')}` is not one that {member.name} serves."
        remedy = f"Use {', '.join(map(str, served))}, or -1 for the latest."
        yield file.remark((*key, "model_version"), cause, remedy)
    if not member.file:
        return
    theirs = member.file.config
    # A member that cannot batch takes the ensemble's whole batch as one tensor.
    if 0 < theirs.max_batch_size < file.config.max_batch_size:
        yield file.remark(
            ("max_batch_size",),
            f"`{file.spelt('max_batch_size')}` is above that of the member {member.name}, "
            f"{theirs.max_batch_size}.",
            f"Lower it to {theirs.max_batch_size}, or raise the member's.",
        )
    for side in () if member.backend in COMPLETING else ("input", "output"):
        names = [tensor.name for tensor in getattr(theirs, side)]
        for name in sorted(getattr(step, f"{side}_map")):
            if names and name not in names and member.file.is_sure(side):
                cause = f"{member.name} has no {side} {name}."
                yield file.remark((*key, f"{side}_map", name), cause, nearest_name(name, names))
