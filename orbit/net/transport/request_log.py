"""A debug line for each request, with the ids that tie it to a task or a workflow."""

import logging
import re

from orbit.net.http import Request, Response

log = logging.getLogger(__name__)

_SUBJECT = re.compile(r"/v1/(task|workflow)s(?:/([0-9a-f]{32})\b|$)")
_MADE = re.compile(rb'\{"id":"([0-9a-f]{32})"')
_OWNERS_HEAD = re.compile(rb"HTTP/1\.1 (\d+).*?\r\nx-request-id: (\w+)", re.DOTALL | re.IGNORECASE)


def log_request(request: Request, request_id: str, reply: Response | bytes, seconds: float) -> None:
    """The query is left out, as it may hold users' keys. A reply of bytes came from the namespace's owner."""
    path = request.target.partition(b"?")[0][:300].decode(errors="replace")
    ids, body = {"request_id": request_id}, b""
    if isinstance(reply, Response):
        outcome, body = str(reply.status), reply.body
    elif head := _OWNERS_HEAD.match(reply):
        outcome, ids["request_id"] = f"{head[1].decode()} from the owner", head[2].decode()
    else:
        outcome = "forwarded"
    if subject := _SUBJECT.match(path):
        made = _MADE.match(body)
        if subject_id := subject[2] or (made and made[1].decode()):
            ids[f"{subject[1]}_id"] = subject_id
    log.debug("%s %s: %s in %.1f ms", request.method, path, outcome, seconds * 1000, extra=ids)
