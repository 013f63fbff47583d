"""Claims as a kind of work for the engine."""

from collections.abc import Callable
from dataclasses import replace

from cachetools import TTLCache

from attachsvc.common.errors import Problem, problem_of
from attachsvc.service import fairness
from attachsvc.service.control.dependencies import Dependencies
from attachsvc.service.control.engine.work import Progress
from attachsvc.service.core import reads
from attachsvc.service.core.calls import Action
from attachsvc.service.core.claim import planner
from attachsvc.service.core.claim.claim import Claim, Phase, Terms
from attachsvc.service.core.claim.steps import ClaimChange, ClaimInput, StoredClaim
from attachsvc.service.core.reads import Observation
from attachsvc.service.core.steps import Decision, Done, EndedCall, Look, Wait
from attachsvc.service.store.attachment import attachments
from attachsvc.service.store.claim import claim_facts, claims
from attachsvc.service.store.dataset import datasets, inventory, set_aside
from attachsvc.service.store.dataset.caches import Caches
from attachsvc.service.store.job import jobs
from attachsvc.service.store.sql.session import Need
from attachsvc.service.store.topics import Subject, Topic, claim_topic, freed_topic, instance_topic
from attachsvc.service.store.transaction import Transaction

_MOST_POOLS, _LARGE_FOR = 10_000, 600.0
_SHARED_CAUSE = "the other volumes failed too, so the cause may be the account's or the instance's"

LargePools = TTLCache[object, bool]


class ClaimWorkKind:
    subject = Subject.CLAIM

    def __init__(self, deps: Dependencies, is_swept: Callable[[], bool]) -> None:
        self._deps, self._is_swept = deps, is_swept
        # It only spares each claim the search that would tell it so.
        self._large_pools: LargePools = TTLCache(_MOST_POOLS, _LARGE_FOR, deps.clock.now)

    def unfinished(self, tx: Transaction) -> list[Topic]:
        return [claim_topic(*each) for each in claims.due(tx)]

    def work_on(self, topic: Topic) -> "ClaimWork":
        return ClaimWork(topic, self._deps, self._large_pools, self._is_swept)


class ClaimWork:
    nearby_topics = ()

    def __init__(
        self,
        topic: Topic,
        deps: Dependencies,
        large_pools: LargePools,
        is_swept: Callable[[], bool],
    ) -> None:
        self._instance_id, self._name = self.ids = topic.ids
        self._deps, self._large_pools, self._driven_since = deps, large_pools, deps.clock.now()
        self._is_swept, self._pool_is_large = is_swept, False
        self.topics = (topic,)

    def more_topics(self, stored: StoredClaim) -> tuple[Topic, ...]:
        claim = stored.claim
        if before := planner.first_in_line_before(claim, stored.ahead):
            return claim_topic(before.instance_id, before.name), instance_topic(claim.instance_id)
        return (freed_topic(claim.group),) if claim.is_waiting_on_others else ()

    def loads_what_was_read(self, stored: StoredClaim) -> bool:
        return True

    def nearby_matters(self, stored: StoredClaim) -> bool:
        return False

    def first_reads(self) -> Observation:
        return Observation()

    def group(self, stored: StoredClaim, seen: Observation) -> str:
        """The group in which the claim takes its turns.

        It is called on the event loop before each plan, so it also consults the cache of large
        pools.
        """
        group = self._deps.observer.directory.group_or_guess(self._instance_id, self._name)
        terms = stored.claim.terms
        pool = group if terms.by_agent else None, frozenset(terms.tags.items())
        whole = (each for each in seen.reads.items() if not reads.is_of_free_volumes(each[0]))
        if not self._pool_is_large and any(reads.is_cut_short(*each) for each in whole):
            self._large_pools[pool] = True
        self._pool_is_large = terms.of_pool and pool in self._large_pools
        return group

    def needs(self, last: StoredClaim | None, seen: Observation) -> list[Need]:
        needs = claim_facts.needs(self._instance_id, last.claim if last else None, seen)
        if last and (class_name := _class_to_count(last.claim, seen)):
            needs += [inventory.class_need(class_name), jobs.RUNNING_BY_GROUP]
        return needs

    def is_about_to_change(self, last: StoredClaim, seen: Observation) -> bool:
        """It has volumes to choose from, or has been woken by the end of its attach."""
        if last.claim.phase is not Phase.CHOOSING:
            return last.claim.phase is Phase.ATTACHING
        return any(
            read.value
            and (reads.is_of_free_volumes(target) or not reads.is_cut_short(target, read))
            for target, read in seen.reads.items()
            if target.resource is reads.Resource.VOLUME_SEARCH
        )

    def load(self, tx: Transaction, seen: Observation) -> StoredClaim:
        ended = Claim(self._instance_id, self._name, Terms({}, ""), Phase.ENDED)
        claim = claims.get(tx, self._instance_id, self._name) or ended
        caches = Caches(tx, self._deps.classes, self._deps.clock.ec2_offset)
        stored = claim_facts.load(tx, claim, seen, self._deps.rules.settle_time, caches)
        if (class_name := _class_to_count(claim, seen)) is None:
            return stored
        stored, found = self._with_room(tx, stored, class_name), self._deps.classes.get(class_name)
        if found and found.deletes_caches and stored.class_volumes >= found.max_volumes:
            return replace(stored, can_make_room=claim_facts.can_make_room(tx, claim, seen, caches))
        return stored

    def plan(
        self,
        stored: StoredClaim,
        seen: Observation,
        now: float,
        turn: Action | None,
        ended: EndedCall | None,
    ) -> Decision[StoredClaim, ClaimChange]:
        step = planner.plan(self._input(stored, seen, now))
        if not isinstance(step, ClaimChange):
            return Decision(None, stored, step)
        after = replace(stored, claim=step.claim)
        if not step.claim.unfinished:
            return Decision(step, after, Done())
        # The end of its attach or its job wakes it. Any other change has it plan again at once.
        is_handed_on = step.claim.phase in (Phase.ATTACHING, Phase.PROVIDING)
        return Decision(step, after, Wait("") if is_handed_on else Look(()))

    def save(self, tx: Transaction, before: StoredClaim, change: ClaimChange) -> None:
        if change.attachments.records:
            attachments.apply(tx, change.attachments)
        claims.save(tx, change.claim, before.claim)
        tx.events += change.events
        if change.new_job:
            jobs.add(tx, change.new_job)
        if change.claimed:
            datasets.note_claimed(tx, change.claimed)
        if change.set_aside:
            set_aside.mark(tx, *change.set_aside)
        for volume_id in change.cleared:
            set_aside.clear(tx, volume_id, _SHARED_CAUSE)

    def save_wait(self, tx: Transaction, reason: str) -> None:
        claim = claims.get(tx, self._instance_id, self._name)
        if claim and claim.unfinished and claim.waiting_for != reason:
            claims.save(tx, replace(claim, waiting_for=reason), claim)

    def progress(self, stored: StoredClaim, now: float) -> Progress:
        timeout = planner.next_timeout(self._input(stored, Observation(), now))
        return Progress((), now, timeout=timeout, shares_searches_from=stored.claim.fresh_after)

    def measure(self, before: StoredClaim, after: StoredClaim, seen: Observation) -> None:
        """Nothing is measured of a claim itself, since its attach and its job are."""

    def _input(self, stored: StoredClaim, seen: Observation, now: float) -> ClaimInput:
        deps = self._deps

        def slow_reads() -> Problem:
            return problem_of(
                deps.observer.timeout.too_late(now - stored.claim.fresh_after, seen.trouble)
            )

        return ClaimInput(
            stored,
            seen,
            now,
            deps.rules,
            deps.classes,
            deps.new_job_id,
            deps.new_generation,
            slow_reads,
            driven_since=self._driven_since,
            is_swept=self._is_swept(),
            pool_is_large=self._pool_is_large,
            instance_filters_fail=deps.ec2.instance_filter_fails,
        )

    def _with_room(self, tx: Transaction, stored: StoredClaim, class_name: str) -> StoredClaim:
        """Add how much room there is for another job, and for another volume of the class."""
        group, found = (
            self._deps.observer.directory.group(self._instance_id),
            self._deps.classes.get(class_name),
        )
        in_all, in_group = jobs.count_running(tx, group)
        may_start = fairness.has_room(
            self._deps.settings.max_unfinished, in_all=in_all, in_group=in_group
        )
        listed, gone = (
            inventory.count_in_class(tx, class_name, (*found.groups, group)) if found else (0, 0)
        )
        existing = listed - (gone if found and listed >= found.max_volumes else 0)
        return replace(stored, may_start_job=may_start, class_volumes=existing)


def _class_to_count(claim: Claim, seen: Observation) -> str | None:
    """A claim cannot start a job before it has read its instance and a search."""
    may_start_job = claim.unfinished and claim.phase is not Phase.ATTACHING and len(seen.reads) > 1
    return claim.terms.class_name if may_start_job else None
