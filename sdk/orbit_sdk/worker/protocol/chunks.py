"""The values that handlers have emitted and that the node has not acknowledged."""

from collections import deque

from msgspec import Raw

from orbit_sdk.wire.worker import MAX_FRAME_BYTES, Emit, Emitted

_FRAME_BUDGET = MAX_FRAME_BYTES // 16
_VALUE_OVERHEAD = 200  # It also keeps a frame to a few thousand values, which a node takes in one turn.


class UnacknowledgedChunks:
    """One frame is under way at a time. So none overtakes another, and the busier the node is, the more each has."""

    def __init__(self) -> None:
        self.by_token: dict[str, tuple[str, int, deque[Raw]]] = {}  # The task, and how many came before these values
        self._under_way: Emit | None = None

    def add(self, emitted: Emitted) -> None:
        self.by_token.setdefault(emitted.token, (emitted.task_id, emitted.after, deque()))[2].extend(emitted.values)

    def everything(self) -> list[Emitted]:
        return [Emitted(task, token, after, list(values)) for token, (task, after, values) in self.by_token.items()]

    def has_unsent(self) -> bool:
        return bool(self.by_token) and self._under_way is None

    def send_again(self) -> None:
        self._under_way = None

    def take_frame(self) -> Emit:
        attempts, size = list[Emitted](), 0
        for token, (task_id, after, values) in self.by_token.items():
            if size >= _FRAME_BUDGET:
                break
            attempts.append(Emitted(task_id, token, after, taken := []))
            for value in values:
                taken.append(value)
                if (size := size + len(value) + _VALUE_OVERHEAD) >= _FRAME_BUDGET:
                    break
        self._under_way = Emit(attempts)
        return self._under_way

    def acknowledge(self) -> list[str]:
        """Gives the tokens that have nothing left. The others go last, so that a fast emitter holds up no other."""
        frame, self._under_way, done = self._under_way, None, []
        for sent in frame.attempts if frame else ():
            task_id, after, values = self.by_token.pop(sent.token)
            for _ in sent.values:
                values.popleft()
            if values:
                self.by_token[sent.token] = task_id, after + len(sent.values), values
            else:
                done.append(sent.token)
        return done
