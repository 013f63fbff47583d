"""A story as lines of text, in the order in which things happened."""

from tests.support.world import EPOCH


def narrate(story):
    lines = [
        *_of_requests(story),
        *_of_agents(story),
        *_of_service(story),
        *_of_claims(story),
        *_of_programs(story),
        *_of_ec2(story),
    ]
    lines = [f"{at - EPOCH:8.3f} {text}" for at, text in sorted(lines, key=lambda each: each[0])]
    return [*(str(story.ec2.volume(each, story.began) or each) for each in story.volumes), *lines]


def note_new_events(story):
    """Their own times follow a clock that the story steps."""
    noted = story.notes.events
    new = story.world.events(cursor=noted[-1][1].id if noted else None)
    noted += [(story.now(), each) for each in new]


def _outcome(reply):
    error = getattr(reply, "error", None)
    state = getattr(reply, "state", None) or getattr(reply, "code", None) or (reply and "granted")
    detail = getattr(error or reply, "detail", "")
    return f"{state or 'no reply'} {error.code if error else ''} {detail}"


def _of_requests(story):
    for number, each in enumerate(story.notes.requests):
        yield each.began, f"request {number}: {each}"
        yield each.ended, f"reply {number}: {_outcome(each.reply)}"
        if each.end:
            yield each.closed, f"end of {number}: {_outcome(each.end)}"
    if story.calm_from:
        yield story.calm_from, "the faults stop"


def _of_agents(story):
    for each in story.notes.reports:
        yield each.began, f"report: {each.instance} {each.mounted}, filesystems {each.filesystems}"
    for each in story.notes.mounts:
        yield each.began, f"mounted: {each.volume} {each.instance} until {each.ended - EPOCH:.3f}"
    for each in story.notes.formats:
        yield (
            each.ended,
            f"format: {each.volume} {each.instance} {each.uuid} {_outcome(each.reply)}",
        )


def _of_service(story):
    for each in story.notes.troubles:
        yield each.began, f"trouble: {each.kind} until {each.ended - EPOCH:.3f}"
    if setback := getattr(story, "setback", None):
        yield setback.at, f"trouble: the database goes back to {setback.back_to - EPOCH:.3f}"
    for at, by in story.notes.clock_steps:
        yield (
            at,
            f"trouble: a clock steps by {by} s{', and a reboot' * (at in story.notes.reboots)}",
        )
    for at, each in story.notes.events:
        if (
            each.volume_id or "job-" in each.detail
        ):  # the others name tokens, which differ from run to run
            yield at, f"event: {each.volume_id} {each.instance_id} {each.detail}"


def _of_claims(story):
    for each in story.claims.spells if hasattr(story, "claims") else ():
        yield each.began, f"claim: {each.instance} {each.name} {each.state} {each.chosen or ''}"


def _of_programs(story):
    if not hasattr(story, "fleet"):
        return
    for each in story.fleet.runs:
        yield each.began, f"program: starts on {each.instance} with {each.found}"
        if each.left:
            yield each.stop_began, f"program: stops on {each.instance} for {each.stopped_for}"
    for each in story.absences:
        yield each.began, f"trouble: {each.subject} is away until {each.ended - EPOCH:.3f}"


def _of_ec2(story):
    ec2 = story.ec2
    for each in ec2.calls:
        if not each.action.startswith("Describe"):
            params = " ".join(map(str, each.params.values()))
            yield each.at, f"call: {each.action} {params} {each.fault or ''} {each.outcome}"
    for volume in story.volumes:
        for instance in story.instances:
            for since, now in ec2.history(volume, instance)[1:]:
                state = f"{now.state} {now.device} by {now.by}" if now else "gone"
                yield since, f"EC2: {volume} {instance} {state}"
    for id in (*story.instances, *story.volumes):
        before = None
        for at in (story.began, *ec2.changed_at(id)):
            found = ec2.instance(id, at)
            if (now := _condition(found) if found else before and "gone") != before:
                yield at, f"EC2: {id} {(before := now)}"


def _condition(found):
    hibernated = " hibernated" * getattr(found, "hibernated", False)
    return f"{found.state}{hibernated} in {found.zone} {found.tags}"
