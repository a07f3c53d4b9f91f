"""Short digests of a call's arguments, and of a worker's code."""

import marshal
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from hashlib import blake2b
from itertools import islice
from pathlib import Path
from types import CodeType
from typing import Any

import msgspec

from orbit_sdk.codec.annotations import fields_of
from orbit_sdk.handlers.parameters import Call, Json, Parameters, members

_MOST_NAMES = 30
_sorted = msgspec.json.Encoder(order="sorted").encode
_decode = msgspec.json.Decoder().decode


def of_call(call: Call, parameters: Parameters, args: Sequence[object], kwargs: Mapping[str, object]) -> str:
    """A digest for each parameter, by name. A parameter or a record's field that has its default is left out."""
    values, first = dict(kwargs), parameters.first_name
    for index, (name, parameter) in enumerate(islice(parameters.named.items(), len(args))):
        if parameter.kind is parameter.VAR_POSITIONAL:
            # If it is the first parameter, its first item is the input.
            values[name], values["*" + name] = args[index or 1 :], args[index]
            first = first if index else "*" + name
            break
        values[name] = args[index]
    given: dict[str, Json] = dict(members(call.arguments)) if call.arguments else {}
    if first in values and call.input is not None:
        given[first] = call.input
    digests = [
        f"{name}={of_value(given[name], values.get(name))}"
        for name in sorted(given)
        if not (name in parameters.named and _is_same(values.get(name), parameters.named[name].default))
    ]
    return " ".join(digests) if len(digests) <= _MOST_NAMES else f"*={of_value(_sorted(digests))}"


def of_value(data: Json, value: object = None) -> str:
    """`data` is the JSON of `value`, if that is given."""
    data = bytes(data)
    return blake2b(
        _sorted(_without_defaults(value, _decode(data))) if b"{" in data else data, digest_size=8
    ).hexdigest()


def _without_defaults(value: Any, plain: Any) -> Any:
    """So that a record may gain a field with a default."""
    if type(plain) is dict and type(value) is not dict and (fields := fields_of(type(value))):
        for field in (field for field in fields if field.key in plain):
            member = getattr(value, field.name, None)
            is_empty = not field.required and plain[field.key] in ([], {}) and not isinstance(field.default, Sized)
            if is_empty or _is_same(member, field.default):
                del plain[field.key]
            else:
                plain[field.key] = _without_defaults(member, plain[field.key])
    elif type(plain) is list and isinstance(value, list | tuple) and len(value) == len(plain) and not _is_plain(value):
        return list(map(_without_defaults, value, plain))
    elif type(plain) is dict and isinstance(value, dict) and not _is_plain(value):
        by_text = {str(getattr(key, "value", key)): member for key, member in value.items()}
        return {key: _without_defaults(by_text.get(key), member) for key, member in plain.items()}
    return plain


def _is_plain(value: Any) -> bool:
    """Whether it has only built-in types, and so no record. `marshal` tells that far faster than a walk."""
    try:
        marshal.dumps(value)
    except ValueError:
        return False
    return True


def _is_same(value: object, default: object) -> bool:
    return value is default or (type(value) is type(default) and value == default)


def difference(recorded: str, asked: str) -> str:
    """Names the parameters that differ."""
    old, new = (
        {name: rest for name, _, rest in (part.partition("=") for part in each.split())} for each in (recorded, asked)
    )
    return ", ".join(
        f"{name} ({old.get(name, 'left out')} in the record, {new.get(name, 'left out')} now)"
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name)
    )


def of_build(functions: Iterable[Any]) -> str:
    """It changes with these functions, with any file of the application, and with the libraries that are installed."""
    digest = blake2b(digest_size=8)
    for function in functions:
        for part in _parts(getattr(function, "__code__", None)):
            digest.update(part)
    paths = sysconfig.get_paths()
    libraries = tuple(paths[name] for name in ("stdlib", "platstdlib", "purelib", "platlib"))
    own = {getattr(function, "__module__", "").partition(".")[0] for function in functions}
    for name, module in sorted(sys.modules.copy().items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and (name.partition(".")[0] in own or not file.startswith(libraries)):
            with suppress(OSError):
                digest.update(Path(file).read_bytes())
    for installed in sorted(Path(paths["purelib"]).glob("*.dist-info")):
        digest.update(installed.name.encode())
    return digest.hexdigest()


def _parts(code: CodeType | None) -> Iterator[bytes]:
    if code is not None:
        yield code.co_code + repr((code.co_names, code.co_firstlineno)).encode()
        for constant in code.co_consts:
            yield from _parts(constant) if isinstance(constant, CodeType) else ()
