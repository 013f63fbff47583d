"""Takes a claim whose volume has failed on to another volume. Only the leader does this.

`core/volume/refusals.py` says which failures count. One transaction sets the failed volume aside,
takes the claim off its record and asks for the next attach, so a crash loses and repeats nothing.
"""

import asyncio
from collections.abc import Collection
from dataclasses import replace

from attachsvc.control.dependencies import Dependencies
from attachsvc.control.observe.read_timeout import READ_TIMEOUT
from attachsvc.control.requests.claims.choosing import OpenClaim
from attachsvc.control.requests.claims.taking import Claims
from attachsvc.core.attachment.record import Claim, ClaimTerms, Pair, Record, VolumeSet
from attachsvc.core.attachment.steps import change
from attachsvc.core.errors import Code, Error, problem_of
from attachsvc.core.observation import ObservedVolume
from attachsvc.core.volume import claims, refusals
from attachsvc.core.volume.claims import Search
from attachsvc.core.volume.refusals import Fault
from attachsvc.store import attachments, set_aside
from attachsvc.store import claims as stored_claims
from attachsvc.store.topics import Subject, Topic
from attachsvc.store.transaction import Transaction

RESCAN_EVERY = 5.0  # finds what a restart, or a failure to read EC2, has left
_GATHER_FOR = 0.2
_MOST_INSTANCES = 1000  # with more than that changed, it is cheaper to look at every failure
_SHARED_CAUSE = "the other volumes failed too, so the cause may be the account's or the instance's"


class MovingOn:
    def __init__(self, deps: Dependencies, claims: Claims) -> None:
        self._deps, self._store, self._claims = deps, deps.store, claims
        self._moving: dict[Pair, asyncio.Task[None]] = {}
        self._changed: set[str] = set()  # instances
        self._working = False
        deps.store.changes.listen(self._on_change)

    def start(self) -> None:
        self._working = True

    def stop(self) -> None:
        self._working = False
        for task in self._moving.values():
            task.cancel()

    async def rescan(self, instance_ids: list[str] | None = None) -> None:
        since = self._deps.clock.now() - self._deps.rules.queue_timeout
        failed = await self._store.read(
            lambda tx: stored_claims.failed_since(tx, since, instance_ids)
        )
        for record in failed:
            due = refusals.is_moving_on(
                record, self._deps.clock.now(), self._deps.rules.queue_timeout
            )
            if due and self._working and record.pair not in self._moving:
                self._move(record)

    def _on_change(self, topics: Collection[Topic]) -> None:
        changed = {each.ids[0] for each in topics if each.subject == Subject.ATTACHMENT}
        if changed and self._working:
            if not self._changed:
                self._deps.tasks.spawn(self._rescan_changed())
            self._changed |= changed

    async def _rescan_changed(self) -> None:
        await asyncio.sleep(_GATHER_FOR)
        changed, self._changed = sorted(self._changed), set()
        await self.rescan(changed if len(changed) <= _MOST_INSTANCES else None)

    def _move(self, failed: Record) -> None:
        task = self._deps.tasks.spawn(_Move(self._deps, self._claims, failed).run())
        self._moving[failed.pair] = task
        task.add_done_callback(lambda _: self._moving.pop(failed.pair))


class _Move:
    """One step of one claim, from its failed record to the next or to its end."""

    def __init__(self, deps: Dependencies, claims: Claims, failed: Record) -> None:
        assert failed.claim is not None
        assert failed.claim.terms is not None
        assert failed.error is not None
        self._deps, self._claims, self._failed = deps, claims, failed
        self._claim: Claim = failed.claim
        self._error = failed.error
        self._terms = replace(
            failed.claim.terms, tried=(*failed.claim.terms.tried, failed.volume_id)
        )
        self._unusable: ObservedVolume | None = None

    async def run(self) -> None:
        refusal = None
        try:
            if await self._to_another():
                return
        except Error as error:
            if error.code in (Code.UNAVAILABLE, Code.TOO_MANY_REQUESTS):
                raise  # the next rescan tries again
            refusal = error
        doubted = await self._deps.store.write(lambda tx: self._give_up(tx, refusal))
        self._claims.chooser.doubt(doubted)

    async def _to_another(self) -> bool:
        deps, failed, chooser = self._deps, self._failed, self._claims.chooser
        deps.observer.directory.work_for(failed.instance_id)
        ticket, deadline = chooser.searches.ticket(), deps.clock.now() + READ_TIMEOUT
        instance = await self._claims.instance(failed.instance_id, deadline)
        if instance.ending:  # which undoes the attach of any volume
            return False
        if refusals.fault_of(self._error) is Fault.UNUSABLE:
            self._unusable = (await deps.observer.volumes.read(failed.volume_id)).value
        if len(self._terms.tried) >= refusals.MOST_TRIED:
            return False
        search = Search(self._claim.name, self._claim.tags, self._terms, instance)

        def take(tx: Transaction, volume: ObservedVolume, its_set: VolumeSet | None) -> Record:
            attachments.apply(tx, change(replace(failed, claim=None)))
            going_on = replace(search, terms=self._set_aside(tx))
            return self._claims.take(tx, going_on, volume, its_set)

        record = await chooser.choose(OpenClaim(ticket, deadline, self._overtaken, take), search)
        terms = record.claim.terms if record.claim else None
        return terms is not None and terms.tried == self._terms.tried

    def _overtaken(self, tx: Transaction) -> Record | None:
        """By a release, or by another request for the pair or the claim."""
        if (latest := attachments.get(tx, self._failed.pair)) != self._failed:
            return latest
        return claims.existing(self._claim.name, stored_claims.of_instance(tx, latest.instance_id))

    def _set_aside(self, tx: Transaction) -> ClaimTerms:
        terms, volume = self._terms, self._unusable
        if volume is None:
            return terms
        marked = (volume.id,) if set_aside.mark(tx, volume, self._error.detail) else ()
        return replace(terms, unusable=terms.unusable + 1, set_aside=terms.set_aside + marked)

    def _give_up(self, tx: Transaction, refusal: Error | None) -> tuple[str, ...]:
        """Returns the volumes that failed, but are not left set aside."""
        if attachments.get(tx, self._failed.pair) != self._failed:
            return ()
        # EC2's words say why the volume is unusable; the search's, why there is no other.
        lost_a_race = refusals.fault_of(self._error) is Fault.TAKEN
        error = problem_of(refusal) if refusal and lost_a_race else self._error
        ended = replace(self._failed, claim=replace(self._claim, terms=None), error=error)
        attachments.apply(tx, change(ended))
        if self._unusable is None or not self._terms.unusable:
            self._set_aside(tx)
            return ()
        # Every volume that was tried has failed. EC2 gives one code whether a volume's key is
        # disabled or the role may use no key at all, and the second must not set a pool aside.
        for volume_id in self._terms.set_aside:
            set_aside.clear(tx, volume_id, _SHARED_CAUSE)
        return self._terms.tried
