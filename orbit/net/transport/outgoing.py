"""Frames that wait to be sent to a worker. Each frame costs both ends far more than an item in it, so they merge."""

from collections import deque

from orbit_sdk.wire.worker import Ack, Grant, Grants, NodeFrame

FRAME_BYTES = 256 << 10  # Copies of a larger one need fresh memory from the system, which costs more than all else.
GRANT_BYTES = 512  # About what the rest of a grant takes, beside its input
TOKENS_PER_FRAME = 20_000


class Outgoing:
    """Frames keep their order, except that grants overtake acknowledgements."""

    def __init__(self) -> None:
        self._frames: deque[NodeFrame | Grant] = deque()
        self._acknowledged: list[str] = []
        self._receipt: str | None = None

    def __len__(self) -> int:
        return len(self._frames) + len(self._acknowledged)

    def add(self, frame: NodeFrame) -> None:
        if isinstance(frame, Grants):
            self._frames += frame.grants
            self._receipt = frame.receipt
        elif isinstance(frame, Ack):
            self._acknowledged += frame.tokens
        else:
            while self._acknowledged:
                self._frames.append(self._take_acknowledged())
            self._frames.append(frame)

    def take(self) -> NodeFrame:
        frames = self._frames
        if not frames or len(self._acknowledged) > TOKENS_PER_FRAME:
            return self._take_acknowledged()
        first = frames.popleft()
        if not isinstance(first, Grant):
            return first
        grants, size = [first], _size(first)
        while frames and size < FRAME_BYTES and isinstance(grant := frames[0], Grant):
            frames.popleft()
            grants.append(grant)
            size += _size(grant)
        return Grants(grants, self._receipt)

    def _take_acknowledged(self) -> Ack:
        tokens, self._acknowledged = self._acknowledged[:TOKENS_PER_FRAME], self._acknowledged[TOKENS_PER_FRAME:]
        return Ack(tokens)


def _size(grant: Grant) -> int:
    return GRANT_BYTES + len(grant.input) + len(grant.arguments) + len(grant.progress) + sum(map(len, grant.notes))
