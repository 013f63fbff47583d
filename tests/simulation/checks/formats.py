"""A volume is granted one format, and only if nothing suggests that it holds data."""

from attachsvc.common.errors import Code, Error
from tests.simulation.checks.past import BLIND, require
from tests.simulation.story import SETTLE_TIME


def check_grants(past):
    for grant in past.notes.formats:
        if grant.uuid and grant.granted:
            require(not (why := _bar_to(past, grant)), "granted a format, though", why, grant)


def _bar_to(past, grant):
    """What the service surely knew, and should have refused the grant for."""
    volume = past.ec2.volume(grant.volume)
    earlier = [e for e in past.notes.formats if e.volume == volume.id and e.began < grant.ended]
    if volume.snapshot:
        return "it came from a snapshot:"
    approvals = [each for each in earlier if each.uuid is None and not _was_refused(each)]
    if any(
        each.granted and each.uuid and (each.uuid, each.instance) != (grant.uuid, grant.instance)
        for each in earlier
        if not any(_frees(approval, each) for approval in approvals)
    ):
        return "another had been granted:"
    if any(_told_of_filesystem(past, each, grant) for each in past.notes.reports):
        return "a filesystem had been reported:"
    if len(_confirmed_holders(past, volume.id, grant.began)) > 1:
        return "it had been shared:"
    if not volume.encrypted or _may_be_known_blank(past, volume, grant):
        return None
    if not approvals:
        return "it is encrypted and not known to be blank:"
    if all(_has_lapsed(past, each, grant) for each in approvals):
        return "the admin's word had lapsed:"
    return None


def _was_refused(note):
    return isinstance(note.reply, Error) and note.reply.code != Code.UNAVAILABLE


def _frees(approval, earlier_grant):
    """An admin's word frees only a grant that another instance got."""
    return approval.ended >= earlier_grant.began and approval.instance != earlier_grant.instance


def _has_lapsed(past, approval, grant):
    """Without an answer, there is no telling when the admin's word was stored."""
    return approval.granted and _was_used_unseen(past, grant, since=approval.ended)


def _told_of_filesystem(past, report, grant):
    """By an agent that the service had told that it held the volume."""
    if not (report.stored and report.ended < grant.began and grant.volume in report.filesystems):
        return False
    return any(
        each.succeeded
        and each.ended < report.began
        and len(past.states(grant.volume, report.instance, each.ended - 1e-3, report.ended)) == 1
        for each in past.asked("attach", grant.volume, report.instance)
    )


def _confirmed_holders(past, volume, before):
    """The most instances that held it all through an attach that the service confirmed."""
    most = []
    for each in past.asked("attach", volume):
        if each.succeeded and each.ended < before:
            start = each.ended - BLIND
            holders = [
                e for e in past.story.instances if all(past.states(volume, e, start, each.ended))
            ]
            most = max(most, holders, key=len)
    return most


def _may_be_known_blank(past, volume, grant):
    return volume.created_at >= past.story.began and not _was_used_unseen(past, grant, since=0)


def _was_used_unseen(past, grant, since):
    """An attachment that began after `since`, was confirmed and is not this one went unreported."""
    reporters = {
        each.instance
        for each in past.notes.reports
        if grant.volume in each.mounted and each.began < grant.ended
    }
    present = past.states(grant.volume, grant.instance, grant.began - 2 * SETTLE_TIME, grant.ended)
    for each in past.asked("attach", grant.volume):
        if each.succeeded and each.ended < grant.began and each.instance not in reporters:
            then = past.states(grant.volume, each.instance, each.began - BLIND, each.ended)
            later = all(state.attach_time > since for state in then if state)
            if later and not _serials(then) & _serials(present):
                return True
    return False


def _serials(states):
    return {each.serial for each in states if each}


def check_refusals(past):
    for note in past.notes.formats:
        if isinstance(note.reply, Error):
            require(_has_cause(past, note), "a format was refused without cause:", note)


def _has_cause(past, note):
    start, pair = note.began - SETTLE_TIME, (note.volume, note.instance)
    if note.reply.code == Code.UNAVAILABLE:
        return past.could_not_read(note.began, note.ended)
    if note.reply.code == Code.FORBIDDEN:
        return False in past.in_group(*pair, start, note.ended)
    volume = past.ec2.volume(note.volume)
    moments = past.moments(volume.id, past.story.began, note.ended)
    shared = any(len(past.ec2.holders(volume.id, at)) > 1 for at in moments)
    shared = shared or (
        volume.multi_attach and any("shared" in e.options for e in past.asked("attach", volume.id))
    )
    formatted = any(
        each is not note and each.volume == volume.id and each.uuid and each.began <= note.ended
        for each in past.notes.formats
        if each.granted or each.reply is None
    )
    never = volume.snapshot or shared or formatted
    not_now = note.uuid and not _settled_here(past, note)
    ever = [past.states(volume.id, each, 0, note.ended) for each in past.story.instances]
    used_before = sum(len(_serials(each)) for each in ever) > 1
    by_hand = any(each.volume == volume.id and each.at <= note.ended for each in past.notes.by_hand)
    old = volume.created_at < past.story.began or _may_seem_old(past, volume, note.ended)
    unwatched = past.may_seem_longer(past.story.began, note.ended)
    unknown = volume.encrypted and (old or used_before or by_hand or unwatched)
    return note.reply.code == Code.FORMAT_REFUSED and (never or not_now or (note.uuid and unknown))


def _may_seem_old(past, volume, at):
    """A step back and a reboot look just like a clock that was slow when the database was made."""
    stepped_back = any(by < 0 and when <= at for when, by in past.notes.clock_steps)
    rebooted = any(when <= at for when in past.notes.reboots)
    return stepped_back and rebooted and volume.created_at < past.story.began + 1


def _settled_here(past, note):
    """The service had attached it there and said so, and nothing had disturbed that since."""
    pair = note.volume, note.instance
    for each in past.asked("attach", *pair):
        if each.succeeded and each.ended < note.began:
            states = past.states(*pair, each.ended - BLIND, note.ended)
            ours = all(state.by == "call" for state in states if state)
            still = len(past.states(*pair, each.ended, note.ended)) == 1 and states[-1]
            wanted_away = past.open("detach", *pair, each.began, note.ended) or any(
                other.options.get("takeover") and other.instance != note.instance
                for other in past.open("attach", note.volume, None, each.began, note.ended)
            )
            if ours and still and still.state == "attached" and not wanted_away:
                return True
    return False
