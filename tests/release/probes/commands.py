"""Prints the installed Hotlap's commands, with their arguments and flags."""

import json

import click

from hotlap.cli.main import _hotlap


def commands(command, name):
    yield name, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for child in command.list_commands(context):
            yield from commands(command.get_command(context, child), f"{name} {child}")


def traits(parameter):
    info = parameter.to_info_dict()
    kind = info["type"]
    found = {key: info.get(key) for key in ("required", "nargs", "multiple", "is_flag", "count")}
    found |= {key: kind[key] for key in ("choices", "min", "max") if key in kind}
    # What is not given reaches a command as one of several empty values.
    found["default"] = repr(info["default"]) if info["default"] else ""
    return found | ({"envvar": info["envvar"]} if info["envvar"] else {})


def parameters(command):
    listed = command.get_params(click.Context(command, **_hotlap.context_settings))
    arguments = [one for one in listed if isinstance(one, click.Argument)]
    found = {f"argument {n}": traits(one) for n, one in enumerate(arguments, 1)}
    for option in (one for one in listed if one not in arguments):
        spellings = [*option.opts, *option.secondary_opts]
        found[max(option.opts, key=len)] = traits(option) | {"spellings": spellings}
    return found | {"needs": sum(one.required for one in listed)}


print(json.dumps({name: parameters(one) for name, one in commands(_hotlap, "hotlap")}))
