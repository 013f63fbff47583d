"""What people do in EC2 without asking the service."""

import asyncio

from tests.simulation.actions import agents
from tests.simulation.notes import ByHand
from tests.simulation.story import GROUP_TAG, GROUPS
from tests.support.ec2sim.things import GUEST_STOP, SPOT_STOP, letter


async def switch_power(story, instance, _):
    state, seconds = story.ec2.instance_state(instance), story.random.choice((0, 2))
    if state == "stopped":
        story.ec2.start(instance, seconds=seconds)
    elif state == "running" and story.random.random() < 0.15:
        agents.unmount(story, instance)
        story.ec2.terminate(instance, seconds=seconds)
        story.notes.by_hand += [
            ByHand("TerminateInstances", each, instance, None, story.now() + seconds)
            for each in story.volumes
        ]
    elif state == "running":
        stop_somehow(story, instance)


def stop_somehow(story, instance):
    """A user, the guest or a Spot interruption stops it. What hibernates keeps its mounts."""
    code = story.random.choice((None, None, SPOT_STOP, GUEST_STOP))
    able = story.ec2.instance(instance).can_hibernate and code != GUEST_STOP
    stop(story, instance, hibernate=able and story.random.random() < 0.6, code=code)


def stop(story, instance, *, hibernate=False, code=None):
    if not hibernate:
        agents.unmount(story, instance)
    story.ec2.stop(instance, seconds=story.random.choice((0, 2)), hibernate=hibernate, code=code)


async def start_later(story, instance, seconds):
    await asyncio.sleep(seconds)
    if story.ec2.instance_state(instance) == "stopped":
        story.ec2.start(instance, seconds=story.random.choice((0, 2)))


async def meddle(story, instance, volume):
    ec2, seconds = story.ec2, story.random.choice((0, 1))
    found = ec2.instance(instance)
    taken = {letter(each.device) for each in found.attachments}
    free = [name for name in ("/dev/sdf", "/dev/sdk") if letter(name) not in taken]
    held = next(iter(ec2.holders(volume)), None)
    if held and (attachment := ec2.attachment(volume, held)).state == "attached":
        action, instance, device = "DetachVolume", held, attachment.device
        ec2.detach_by_hand(volume, instance, seconds=seconds)
    elif not held and free and found.state in ("running", "stopped"):
        action, device = "AttachVolume", free[0]
        ec2.attach_by_hand(volume, instance, device, seconds=seconds)
    else:
        return
    story.notes.by_hand.append(ByHand(action, volume, instance, device, story.now()))


async def regroup(story, _, volume):
    tags = story.ec2.volume(volume).tags
    [other] = set(GROUPS) - {tags[GROUP_TAG]}
    story.ec2.set_tags(volume, tags | {GROUP_TAG: other})
