"""What agents do besides attaching: log in, report and mount, and format."""

import contextlib
import uuid

from attachsvc import wire
from attachsvc.common.access import ANYONE
from attachsvc.common.errors import Code, Error
from attachsvc.service.core.attachment.record import Pair
from attachsvc.service.store.operation import tokens
from tests.simulation.notes import Format, Mount, Report, TokenUse
from tests.support.replica import Killed


async def caller_for(story, instance, on):
    """Who that replica takes the instance's agent for, or None. It logs in if it has to."""
    agent = story.agents[instance]
    with contextlib.suppress(Error, Killed):
        for _ in range(2):
            if agent.token is None:
                login = await story.world.ask(lambda it: it.authentication.log_in(instance), on)
                agent.token = login.token
                story.notes.issued_at[login.token] = story.now()
            if caller := await _present_token(story, agent, on):
                return caller
    return None


async def _present_token(story, agent, on):
    token, began, authentication = agent.token, story.now(), on.service.authentication
    try:
        known = on.alive and authentication.recall(token)
        caller = known or await story.world.ask(lambda _: authentication.look_up(token), on)
    except Error as error:
        if error.code != Code.UNAUTHENTICATED:
            raise
        caller = agent.token = None
    story.notes.token_uses.append(TokenUse(token, began, story.now(), caller is not None))
    return caller


async def revoke_token(story, instance, _):
    def revoke(tx):
        if found := tokens.find(tx, tokens.hash_of(token)):
            tokens.revoke(tx, found.id, "an admin")

    if (token := story.agents[instance].token) and not story.world.database_away:
        story.world.transact(revoke)
        story.notes.revoked_at.setdefault(token, story.now())


async def report(story, instance, _):
    wanted = [each for each in story.volumes if story.random.random() < 0.75]
    await mount_only(story, instance, wanted)


async def mount_only(story, instance, wanted, **health):
    """An agent unmounts before it reports, and mounts only what the reply allows."""
    agent, ec2, on = story.agents[instance], story.ec2, story.any_replica()
    async with agent.reporting:
        caller = await caller_for(story, instance, on) if story.agent_share else ANYONE
        if caller is None or ec2.instance_state(instance) != "running":
            return
        unmount(story, instance, but=wanted)
        seen = [
            e for e in story.volumes if e in story.with_filesystem and _disk(story, e, instance)
        ]
        story.notes.reports.append(note := Report(instance, wanted, seen, story.now()))
        mountable = ()
        with contextlib.suppress(Error, Killed):
            reply = await story.world.report(
                instance, *wanted, filesystems=seen, caller=caller, on=on, **health
            )
            mountable, note.stored = reply.mountable, True
        note.ended = story.now()
        for volume in mountable:
            if disk := _disk(story, volume, instance):
                agent.mounts.append(Mount(instance, volume, disk.serial, story.now()))
                story.notes.mounts.append(agent.mounts[-1])


def unmount(story, instance, but=()):
    agent = story.agents[instance]
    for each in [each for each in agent.mounts if each.volume not in but]:
        each.ended = story.now()
        agent.mounts.remove(each)


def _disk(story, volume, instance):
    """The attachment, if the guest can see it."""
    found = story.ec2.attachment(volume, instance)
    running = story.ec2.instance_state(instance) == "running"
    return found if running and found and found.state == "attached" else None


async def format_disk(story, instance, volume):
    """It asks even if there is a filesystem, like an agent that takes a damaged one for noise."""
    instance = next(iter(story.ec2.holders(volume)), instance)
    on = story.any_replica()
    if story.ec2.instance_state(instance) != "running":
        return None
    if (caller := await caller_for(story, instance, on)) is None:
        return None
    # An agent derives the UUID from the volume's id. Any other caller may choose its own.
    name = volume if story.random.random() < 0.8 else f"{volume} {instance}"
    note = Format(instance, volume, str(uuid.uuid5(uuid.NAMESPACE_OID, name)), story.now())
    await _ask_for_format(story, note, caller, wire.FormatRequest(uuid=note.uuid), on)
    if note.granted:
        story.with_filesystem.add(volume)
    return note


async def approve_format(story, instance, volume):
    note, body = Format(instance, volume, None, story.now()), wire.FormatRequest(approve=True)
    await _ask_for_format(story, note, ANYONE, body, story.any_replica())


async def _ask_for_format(story, note, caller, body, on):
    story.notes.formats.append(note)
    pair = Pair(note.instance, note.volume)
    try:
        note.reply = await story.world.ask(lambda it: it.formats.grant(caller, pair, body), on)
    except Error as error:
        note.reply = error
    except Killed:
        pass
    note.ended = story.now()
