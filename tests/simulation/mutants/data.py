"""Faults that lose data: in expiry, in lineage, and after the database was lost or put back."""

from dataclasses import replace

from attachsvc.service.core.claim import creation
from attachsvc.service.core.claim.choice import Choice
from attachsvc.service.core.claim.searches import Search
from attachsvc.service.core.dataset import disputes, spare
from attachsvc.service.core.dataset.known_volume import Replacement
from attachsvc.service.core.dataset.tags import REPLACES_TAG
from attachsvc.service.core.job import deleting, resuming
from attachsvc.service.store.dataset import known_volumes, lineage
from attachsvc.service.store.dataset import spare as stored_spare
from attachsvc.service.store.operation import watching
from tests.simulation.mutants.registry import caught_as

_LAST_COPY = "deleted the last copy of a write"


def _misread_old_copies(patch, changed):
    old_copy = stored_spare.old_copy
    patch.setattr(stored_spare, "old_copy", lambda *arguments: changed(old_copy(*arguments)))


@caught_as(_LAST_COPY, "deleted unasked", twist="go_back")
def expires_a_replaced_volume_that_was_used_again(patch):
    def unused(old):
        return replace(old, known=replace(old.known, attached_again=False), fellows=())

    _misread_old_copies(patch, unused)


@caught_as(_LAST_COPY, twist="lose_the_copy")
def expires_a_replaced_volume_whose_copy_is_lost(patch):
    _misread_old_copies(patch, lambda old: replace(old, live_ids=(old.known.volume_id,)))


@caught_as("deleted unasked", twist="lose_the_database")
def expires_what_only_tags_call_replaced(patch):
    learn = lineage.learn

    def as_if_watched(tx, replacements):
        learn(tx, replacements)
        olds = known_volumes.get_many(tx, replacements).values()
        proof = Replacement(0, ())
        known_volumes.save(tx, [replace(e, replacement=proof) for e in olds if e.replaced_by])

    patch.setattr(lineage, "learn", as_if_watched)
    patch.setattr(deleting, "was_made_here", lambda *_: True)


@caught_as(_LAST_COPY, twist="retag_a_cache")
def expires_a_volume_that_has_left_its_pool(patch):
    is_due = spare.is_cache_due

    def whatever_its_tags(cache, *others):
        made = cache.known.made and replace(cache.known.made, tags={})
        return is_due(replace(cache, known=replace(cache.known, made=made)), *others)

    patch.setattr(spare, "is_cache_due", whatever_its_tags)


@caught_as(_LAST_COPY, twist="adopt_a_cache")
def expires_a_cache_that_a_unique_claim_once_had(patch):
    is_due = spare.is_cache_due

    def only_if_it_still_has(cache, *others):
        known = replace(cache.known, dataset_id=None)
        return is_due(replace(cache, known=known), *others)

    patch.setattr(spare, "is_cache_due", only_if_it_still_has)


@caught_as("it lacks the claim's tags or group", twist="clone")
def gives_out_the_volumes_of_another_group(patch):
    patch.setattr(Search, "is_out_of_bounds", lambda *_: False)


@caught_as("deleted unasked", twist="put_the_database_back")
def trusts_a_database_that_was_put_back(patch):
    patch.setattr(watching, "watched_from", lambda _: 0.0)


@caught_as("a second volume for one request", twist="put_the_database_back")
def lets_a_job_go_on_blindly_after_a_rollback(patch):
    patch.setattr(resuming, "plan", lambda _: None)


@caught_as("given an outdated copy", twist="lose_the_database")
def ignores_what_tags_tell_of_copies(patch):
    """Unless the database knows better, it takes the original for the live copy."""

    counts = Choice._counts

    def unless_its_original_is_there(choice, volume):
        original, stored = volume.tags.get(REPLACES_TAG), choice.stored
        is_there = any(each.id == original for each in choice.search.volumes)
        return counts(choice, volume) and not (is_there and original not in stored.replaced)

    patch.setattr(lineage, "_finished_copies", lambda *_: [])
    patch.setattr(Choice, "_counts", unless_its_original_is_there)


@caught_as("are not restored with", twist="halve_a_restore")
def gives_out_a_half_restored_set(patch):
    patch.setattr(disputes, "half_replaced", lambda *_: None)


@caught_as("given emptiness", twist="lose_tag_and_database")
def heeds_no_count_when_nothing_matches(patch):
    check = creation._check_count
    patch.setattr(creation, "_check_count", lambda given, it: it.matches and check(given, it))
