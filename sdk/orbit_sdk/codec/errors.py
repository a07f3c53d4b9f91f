"""What goes wrong with a value. A message names the field and never quotes the value, which may be a secret."""

import traceback
from typing import Self


class FieldError(ValueError):
    """`path` leads from the whole value to the part at fault, as in `.lines[2].cents`."""

    def __init__(self, reason: str, path: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.path = path

    def __str__(self) -> str:
        return f"{self.reason} - at `${self.path}`" if self.path else self.reason

    def under(self, step: str) -> Self:
        self.path = step + self.path
        return self


class EncodeError(FieldError, TypeError):
    """The value has no JSON form from which it would be read back as it is."""


class DecodeError(FieldError):
    """The JSON does not fit the type that was asked for."""


def step_to(key: object) -> str:
    """A dict's key as part of a path. One that does not look like a field's name may be data, so it is left out."""
    is_name = isinstance(key, str) and len(key) <= 40 and key.replace("_", "").isalpha()
    return f".{key}" if is_name else "[...]"


def summary(error: BaseException) -> str:
    """Names an error of a user's validator or serializer. Its text is kept only if it is a literal in their code."""
    text = error.args[0] if len(error.args) == 1 else None
    frames = traceback.walk_tb(error.__traceback__)
    is_literal = isinstance(text, str) and any(text in frame.f_code.co_consts for frame, _ in frames)
    return f"{type(error).__name__}: {text}" if is_literal else type(error).__name__
