"""The limit on unfinished attachments, which one group cannot use up for all the others."""

from collections import Counter

from attachsvc.common.errors import Code, Error
from attachsvc.service import fairness
from attachsvc.service.control.observe.directory import InstanceDirectory
from attachsvc.service.store.attachment import attachments
from attachsvc.service.store.claim import claims
from attachsvc.service.store.sql.session import Need
from attachsvc.service.store.transaction import Transaction

_RECOUNT_AFTER = 1.0  # counting by group lists every unfinished attachment, so it is done seldom
NEEDS: list[Need] = [attachments.COUNT_ACTIVE, claims.COUNT_PREPARING]


class BacklogFull(Error):
    def __init__(self, most: int) -> None:
        detail = f"{most} attachments in all are unfinished, which is the limit"
        super().__init__(Code.TOO_MANY_REQUESTS, detail, retry_after=5)


class Backlog:
    """Limits how much unfinished work is accepted. Only the store's one writing thread uses it."""

    def __init__(self, most: int, directory: InstanceDirectory) -> None:
        self._most, self._directory = most, directory
        self._by_group, self._counted_at = Counter[str](), 0.0

    def admit(self, tx: Transaction, instance_id: str, *, as_claim: bool = False) -> None:
        """Raises `BacklogFull` unless there is room for one more.

        A claim also has to leave room for the attachments that other claims are about to ask for.
        """
        in_all = attachments.count_active_at_most(tx)
        in_all += claims.count_preparing_at_most(tx) if as_claim else 0
        if in_all >= self._most:
            in_all = attachments.count_active(tx) + (claims.count_preparing(tx) if as_claim else 0)
        if in_all < self._most:
            self._counted_at = 0
            return
        if not self._directory.knows(instance_id):
            raise BacklogFull(self._most)
        if abs(tx.now - self._counted_at) >= _RECOUNT_AFTER:
            groups = (self._directory.group(each.instance_id) for each in attachments.active(tx))
            self._by_group, self._counted_at = Counter(groups), tx.now
        group = self._directory.group(instance_id)
        if not fairness.has_room(self._most, in_all=in_all, in_group=self._by_group[group]):
            raise BacklogFull(self._most)
        self._by_group[group] += 1
