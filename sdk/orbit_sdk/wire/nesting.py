"""The nesting limit, which nodes and workers must judge alike."""

from orbit_sdk.wire.common import MAX_NESTING

_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def nests_too_deeply(data: bytes) -> bool:
    """Whether well-formed JSON goes beyond `MAX_NESTING` levels."""
    if len(data) <= 2 * MAX_NESTING:
        return False
    # This counts the brackets, and is far quicker than `count` over long text.
    if len(data) - len(data.replace(b"[", b"", MAX_NESTING + 1).replace(b"{", b"", MAX_NESTING + 1)) <= MAX_NESTING:
        return False
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_SQUARE, _NOT_STRUCTURE)
    brackets = b"".join(marks.split(b'"')[::2])
    for _ in range(MAX_NESTING):
        brackets = brackets.replace(b"[]", b"")  # Peels off the innermost level.
    return bool(brackets)
