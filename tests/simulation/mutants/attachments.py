"""Faults in attaching, detaching, groups, tokens and formats."""

from dataclasses import replace

from attachsvc.common.errors import Code, Error, Problem
from attachsvc.service.control.mapping.cache import MappingCache
from attachsvc.service.control.requests import groups
from attachsvc.service.control.requests.attachments import Attachments
from attachsvc.service.control.requests.authentication import Authentication
from attachsvc.service.control.requests.claims import Claims
from attachsvc.service.core.attachment import detaching, placement
from attachsvc.service.core.attachment.record import Phase, Record
from attachsvc.service.core.attachment.steps import StoredState, change, fail_attach
from attachsvc.service.core.dataset import formatting
from attachsvc.service.core.observation import ObservedInstance
from attachsvc.service.core.reads import Observation
from attachsvc.service.core.steps import Wait
from attachsvc.service.store.claim import claim_facts
from attachsvc.service.store.operation import timeline
from tests.simulation import story
from tests.simulation.mutants.registry import caught_as


@caught_as("a feasible request failed", "refused without cause")
def refuses_every_attach(patch):
    problem = Problem(Code.INSTANCE_FULL, "a mutant")
    patch.setattr(placement, "plan", lambda given: fail_attach(given.record, problem))


@caught_as("a feasible request failed", "refused without cause")
def refuses_every_detach(patch):
    problem = Problem(Code.VOLUME_MOUNTED, "a mutant")
    patch.setattr(detaching, "send", lambda given, _: detaching.refuse(given, problem))


@caught_as("refused without cause: no_volume_free")
def overlooks_the_free_volumes_of_a_large_pool(patch):
    patch.setattr(claim_facts, "_candidates", lambda *_: [])


@caught_as("refused without cause: no_volume_free")
def refuses_a_claim_while_another_is_open(patch):
    claim, open_on = Claims.claim, []

    async def one_at_a_time(claims, caller, instance_id, *others):
        if set(open_on) - {instance_id}:
            raise Error(Code.NO_VOLUME_FREE, "a mutant")
        open_on.append(instance_id)
        try:
            return await claim(claims, caller, instance_id, *others)
        finally:
            open_on.remove(instance_id)

    patch.setattr(Claims, "claim", one_at_a_time)


@caught_as("not shown to be down")
def one_read_proves_down(patch):
    prove = detaching._prove_down

    def hasty(given, request):
        return prove(replace(given, rules=replace(given.rules, settle_time=-60)), request)

    patch.setattr(detaching, "_prove_down", hasty)


@caught_as("untrue")
def no_settle_rule(patch):
    patch.setitem(story.SETTINGS, "settle_time", 1e-6)


@caught_as("detached while mounted")
def no_heed_of_reports(patch):
    patch.setattr(StoredState, "mounted", False)


@caught_as("not shown to be down")
def every_holder_is_down(patch):
    patch.setattr(ObservedInstance, "looks_down", True)


@caught_as("not shown to be down")
def takes_a_spot_hibernation_for_a_stop(patch):
    patch.setattr(ObservedInstance, "may_be_hibernated", property(lambda it: it.hibernated))


@caught_as("an agent attached outside its group")
def lets_agents_attach_any_volume(patch):
    new_request = Attachments.new_request

    async def any_group(deps, _, volume_id, **__):
        return groups.Membership("any", await deps.observer.volumes.read(volume_id), Observation())

    patch.setattr(groups, "check", any_group)
    patch.setattr(
        Attachments, "new_request", lambda *a, **k: replace(new_request(*a, **k), group=None)
    )


@caught_as("an agent detached outside its group")
def lets_agents_detach_any_volume(patch):
    patch.setattr(Record, "belongs_to_agent", True)


async def _do_nothing(*_):
    pass


@caught_as("accepted, and then dropped")
def forgets_an_attach_that_has_to_wait(patch):
    plan = placement.plan

    def forgetful(given):
        step = plan(given)
        forgotten = replace(given.record.entering(Phase.APART), attach=None)
        return change(forgotten) if isinstance(step, Wait) else step

    patch.setattr(placement, "plan", forgetful)


@caught_as("forced unasked")
def forces_again_where_a_letter_is_quarantined(patch):
    send = detaching._send

    def sticky(given, request, own):
        forced_before = bool(given.stored.instance.letters.quarantine)
        return send(given, replace(request, force=request.force or forced_before), own)

    patch.setattr(detaching, "_send", sticky)


@caught_as("the mapping of")
def no_invalidation(patch):
    patch.setattr(MappingCache, "_invalidate", lambda *_: None)


@caught_as("leaked")
def no_watch_for_late_calls(patch):
    patch.setattr(Record, "may_land", lambda *_: {})


@caught_as("a revoked token was accepted")
def no_heed_of_revocations(patch):
    patch.setattr(Authentication, "check_revocations", _do_nothing)


@caught_as("another had been granted")
def grants_a_second_instance_a_format(patch):
    decide = formatting.decide

    def forgetful(request, history, *others):
        forgotten = {"format_uuid": None, "latest_unreported": False, "used_without_agent": False}
        history = replace(history, **forgotten) if history.format_uuid else history
        return decide(request, history, *others)

    patch.setattr(formatting, "decide", forgetful)


@caught_as("not known to be blank")
def forgets_use_without_an_agent(patch):
    is_known_blank = formatting.is_known_blank

    def forgetful(history, *others):
        return is_known_blank(replace(history, used_without_agent=False), *others)

    patch.setattr(formatting, "is_known_blank", forgetful)


@caught_as("the admin's word had lapsed")
def keeps_an_admins_word_for_ever(patch):
    patch.setattr(formatting, "_approval_holds", lambda history, *_: bool(history.approved_on))


@caught_as("a format was refused without cause")
def refuses_every_format(patch):
    patch.setattr(formatting, "_never", lambda *_: "a mutant")


@caught_as("the story never ends")
def trusts_the_wall_clock_at_a_start(patch):
    def resume(tx, clock, reference):
        clock.set(reference)
        tx.now = reference
        return 0

    patch.setattr(timeline, "resume", resume)
