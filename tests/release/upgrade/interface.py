"""Prints, as JSON, the commands and the Python names of whichever autotune it can import."""

import inspect
import json
import re

from typer.main import get_command

import autotune
from autotune.cli.main import app


def parameter_of(parameter, context):
    offered = [item.value for item in parameter.shell_complete(context, "")]
    return {
        "takes_value": not getattr(parameter, "is_flag", False),
        "values": parameter.nargs,
        **({"repeats": True} if parameter.multiple else {}),  # which any flag may come to do
        "required": parameter.required,
        "default": str(parameter.default),
        "variable": parameter.envvar,
        "type": re.sub(r"list\[(.*)\]", r"\1", parameter.display_type(context)),
        "range": [parameter.min, parameter.max],
        "choices": dict.fromkeys(offered, True),
    }


def command_of(command, parent=None):
    context = command.make_context(command.name, [], parent, resilient_parsing=True)
    flags, arguments = {}, {}
    for parameter in command.get_params(context):
        described = parameter_of(parameter, context)
        if parameter.param_type_name == "argument":
            arguments[len(arguments)] = described
        else:
            flags |= dict.fromkeys([*parameter.opts, *parameter.secondary_opts], described)
    commands = getattr(command, "commands", {})
    return {
        "flags": flags,
        "arguments": arguments,
        "required": [each.opts[0] for each in command.params if each.required],
        "takes_other_words": [context.allow_extra_args, context.ignore_unknown_options],
        "commands": {name: command_of(each, context) for name, each in commands.items()},
    }


def function_of(function):
    parameters = inspect.signature(function).parameters.values()
    described = {}
    for position, parameter in enumerate(parameters):
        described[parameter.name] = {"default": repr(parameter.default)}
        if parameter.kind is not parameter.KEYWORD_ONLY:
            described[parameter.name] |= {"position": position, "kind": parameter.kind.name}
    required = [each.name for each in parameters if each.default is each.empty]
    return {"parameters": described, "required": required}


def member_of(value):
    if isinstance(value, property):
        return "property"
    return function_of(value) if inspect.isfunction(value) else repr(value)


def name_of(value):
    if not inspect.isclass(value):
        return function_of(value)
    names = [name for name in dir(value) if name == "__init__" or not name.startswith("_")]
    return {
        "bases": {base.__name__: True for base in value.__mro__},
        "members": {name: member_of(getattr(value, name)) for name in names},
    }


if __name__ == "__main__":
    names = {name: name_of(getattr(autotune, name)) for name in autotune.__all__}
    print(json.dumps({"program": command_of(get_command(app)), "python": names}))
