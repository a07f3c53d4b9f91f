"""Short digests of a call's arguments, and of a worker's code."""

import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from types import CodeType
from typing import Any

import msgspec

from orbit_sdk.handlers.parameters import Call, Json, members

_MOST_NAMES = 30
_sorted = msgspec.json.Encoder(order="sorted").encode
_decode = msgspec.json.Decoder().decode


def of_call(call: Call, first_name: str | None) -> str:
    """A digest for each parameter, by name. With no `first_name`, the input is a default that the code left out."""
    given: dict[str, Json] = dict(members(call.arguments)) if call.arguments else {}
    if first_name is not None and call.input is not None:
        given["*" + first_name if first_name in given else first_name] = call.input
    if len(given) > _MOST_NAMES:
        given = {"*": msgspec.json.encode({name: msgspec.Raw(value) for name, value in given.items()})}
    return " ".join(f"{name}={of_value(given[name])}" for name in sorted(given))


def of_value(data: Json) -> str:
    data = bytes(data)
    return blake2b(_sorted(_decode(data)) if b"{" in data else data, digest_size=8).hexdigest()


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
