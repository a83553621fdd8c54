"""Prints, as JSON, what the Python API declares."""

import dataclasses
import inspect
import json
import typing

from occlum_verify import verifier


def parameters(function):
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def classes_in(hint):
    if dataclasses.is_dataclass(hint):
        yield hint
    for argument in typing.get_args(hint):
        yield from classes_in(argument)


names, signatures = {}, {}
to_do = [(name, getattr(verifier, name)) for name in verifier.__all__]
for name, value in to_do:
    names[name] = entry = {"kind": "class" if inspect.isclass(value) else type(value).__name__}
    if inspect.isfunction(value):
        signatures[name] = parameters(value)
    if not inspect.isclass(value) or name == "TrustStore":  # whose members are private
        continue
    members = {member: getattr(value, member) for member in dir(value) if member[0] != "_"}
    entry["members"] = dict.fromkeys(members, True)
    entry["bases"] = {base.__name__: True for base in value.__mro__[1:]}
    for member, function in members.items():
        if inspect.isfunction(function) or inspect.ismethod(function):
            signatures[f"{name}.{member}"] = parameters(function)
    if typing.Protocol not in value.__bases__ and inspect.isfunction(value.__init__):
        signatures[name] = parameters(value)
    if issubclass(value, tuple):
        entry["length"] = len(value._fields)
        signatures[name] = parameters(value)
    if dataclasses.is_dataclass(value):
        hints = typing.get_type_hints(value)
        for field in dataclasses.fields(value):
            entry["members"][field.name] = True
            for inner in classes_in(hints[field.name]):
                if inner not in [known for _, known in to_do]:
                    to_do.append((f"{name}.{field.name}[]", inner))
print(json.dumps({"names": names, "signatures": signatures}))
