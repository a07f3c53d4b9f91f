"""The actor that records what operators did."""

from orbit.actors.namespace.context import NamespaceMember
from orbit.actors.operations.messages import Audit
from orbit.store.tables import AUDIT


class AuditActor(NamespaceMember):
    writes = (AUDIT,)

    def on_audit(self, message: Audit) -> None:
        self.writer(AUDIT).put(message.entry)
