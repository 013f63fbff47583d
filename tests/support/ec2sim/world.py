"""Instances, volumes and attachments: arranged, changed by hand, and moving by themselves."""

import math
import random
from dataclasses import replace
from string import ascii_lowercase

from tests.support.ec2sim.faults import Faults
from tests.support.ec2sim.history import History, Timeline, current, keep
from tests.support.ec2sim.things import (
    SHARED,
    STATE_CODES,
    TYPES,
    ZONE,
    Attachment,
    Instance,
    InstanceType,
    Transition,
    Volume,
    letter,
)

LONG_AGO = 30 * 86400
_BY_HAND = [f"/dev/sd{each}" for each in ascii_lowercase[5:]] + [
    f"/dev/xvd{first}{second}" for first in "cba" for second in reversed(ascii_lowercase)
]


class World(History, Faults):
    def __init__(self, now, seed):
        History.__init__(self, now)
        Faults.__init__(self, seed)
        self.types = {each.name: each for each in TYPES}
        self.on_attached = self.on_detached = None
        self._ids = random.Random(f"ids {seed}")
        self._long_ago = self._time - LONG_AGO
        self._hidden, self._dead, self._held = {}, {}, {}  # by instance
        self._hung = {}  # (volume, instance) -> serial
        self._detach_began = {}  # by serial
        self._lost_zones = {}  # each with what is to finish there once it is back
        self._plugged = set()  # serials of the disks that a guest has seen

    def add_type(self, name, limit, **details):
        """`details`: limit_type, hypervisor, cards, true_limit."""
        self.types[name] = InstanceType(name, limit, **details)
        return name

    @current
    def add_instance(
        self,
        *,
        zone=ZONE,
        state="running",
        root="/dev/xvda",
        tags=None,
        type=SHARED,
        windows=False,
        interfaces=1,
        hibernated=False,
        can_hibernate=False,
        stop_code=None,
        new=False,
        id=None,
    ):
        """`root` is the root's device, or None for no root volume. `interfaces` is a count."""
        _check_state(state)
        id, tags = id or self._new_id("i"), dict(tags or {})
        state = "stopped" if hibernated and state == "running" else state
        stop = hibernated, can_hibernate or hibernated, stop_code
        self._create(Instance(id, zone, state, root, tags, type, windows, interfaces, *stop), new)
        if root and state != "terminated":
            snapshot = self._new_id("snap")
            self.add_volume(
                zone=zone,
                snapshot=snapshot,
                on=id,
                device=root,
                new=new,
                delete_on_termination=True,
            )
        return id

    @current
    def add_volume(
        self,
        *,
        zone=None,
        tags=None,
        multi_attach=False,
        encrypted=False,
        snapshot=None,
        state="available",
        on=None,
        device=None,
        created_at=None,
        managed=False,
        delete_on_termination=False,
        new=False,
        id=None,
        size=8,
        **settings,
    ):
        """`snapshot` is an id or True. `managed` attaches it to an AWS-managed resource.

        `settings` are any further fields of a Volume, such as its type.
        """
        id, tags = id or self._new_id("vol"), dict(tags or {})
        zone = zone or (self._get(on).zone if on else ZONE)
        snapshot = self._new_id("snap") if snapshot is True else snapshot or None
        since = self._time if new else self._long_ago
        created_at = since if created_at is None else created_at
        volume = Volume(id, zone, state, tags, multi_attach, encrypted, snapshot, created_at, size)
        if multi_attach:
            volume.type, volume.throughput = "io2", None
        self._create(replace(volume, **settings) if settings else volume, new)
        if on or managed:
            device = device or (on and self._free_device(on))
            serial = next(self._serials)
            attachment = Attachment(id, on, device, "attached", since, None, "arrangement", serial)
            attachment = replace(attachment, delete_on_termination=delete_on_termination)
            self._plugged.add(serial)
            for each in filter(None, (id, on)):
                if new:
                    self._change(each, attachments=(*self._get(each).attachments, attachment))
                else:
                    self._timelines[each].always_had(attachment)
        return id

    @current
    def attach_by_hand(self, volume, instance, device=None, *, seconds=0):
        """Returns the device. No rule of EC2's is checked, so two spellings can share a letter."""
        found = self._get(volume)
        if self._pair(volume, instance) or (found.attachments and not found.multi_attach):
            raise ValueError(f"{volume} is attached already")
        device = device or self._free_device(instance)
        attachment = self._begin_attach(volume, instance, device, None, "hand")
        self._in(seconds, self._finish_attach, attachment)
        return device

    @current
    def detach_by_hand(self, volume, instance=None, *, seconds=0):
        """At once it pulls even a held disk; taking time, it waits for `release`."""
        attachment = self._pair(volume, instance or self.holders(volume)[0])
        if attachment is None:
            raise ValueError(f"{volume} is not attached to {instance}")
        if seconds:
            self._begin_detach(attachment, seconds)
        else:
            self._remove(attachment)

    @current
    def set_state(self, id, state, *, hibernated=False, code=None):
        """Of an instance, or of a volume: creating, available, deleting, error."""
        if id.startswith("vol-"):
            self._change(id, state=state)
            return
        _check_state(state)
        able = hibernated or self._get(id).can_hibernate
        self._change(id, state=state, hibernated=hibernated, can_hibernate=able, stop_code=code)
        if state == "terminated":
            for each in self._get(id).attachments:
                self._remove(each)
                if each.delete_on_termination and not self.holders(each.volume):
                    self.delete_volume(each.volume)
        if self.is_down(id):
            self._reboot(id)

    def stop(self, instance, *, seconds=0, hibernate=False, code=None):
        """`code` is SPOT_STOP or GUEST_STOP, if no user asked for it."""
        self._pass_through(instance, "stopping", "stopped", seconds, hibernate, code)

    def start(self, instance, *, seconds=0):
        self._pass_through(instance, "pending", "running", seconds, False)

    def terminate(self, instance, *, seconds=0):
        self._pass_through(instance, "shutting-down", "terminated", seconds, False)

    @current
    def vanish(self, instance):
        """Terminated, and no longer listed."""
        self.set_state(instance, "terminated")
        self._timelines[instance].add(self._time, None)

    @current
    def set_tags(self, id, tags):
        """Replace all the tags of an instance or a volume."""
        self._change(id, tags=dict(tags))

    @current
    def set_delete_on_termination(self, volume, instance, value=True):
        attachment = self._pair(volume, instance)
        self._swap(attachment, replace(attachment, delete_on_termination=value))

    @current
    def delete_volume(self, volume):
        if self._get(volume).attachments:
            raise ValueError(f"{volume} is attached")
        self._timelines[volume].add(self._time, None)

    @current
    def hide_letter(self, instance, *devices):
        """Taken by instance store or the image: in no Describe, yet refused as in use."""
        self._hidden.setdefault(instance, set()).update(map(letter, devices))

    @current
    def kill_letter(self, instance, *devices):
        """An attach on it is accepted and hangs, until the instance is stopped."""
        self._dead.setdefault(instance, set()).update(map(letter, devices))

    @current
    def hold(self, volume, instance=None):
        """The guest keeps the disk, so that a detach turns `busy` unless it is forced."""
        self._held.setdefault(instance or self.holders(volume)[0], {})[volume] = True

    @current
    def release(self, volume, instance=None):
        for each in [instance] if instance else list(self._held):
            self._held.get(each, {}).pop(volume, None)
            attachment = self._pair(volume, each)
            if attachment and attachment.state == "busy":
                self._finish_detach(attachment)

    @current
    def unstick(self, volume, instance):
        """Let an attach that hangs finish now."""
        self._finish_attach(self._pair(volume, instance))

    @current
    def lose_zone(self, zone):
        """EC2 still takes calls for its volumes, but nothing that they begin there finishes."""
        self._lost_zones.setdefault(zone, [])

    @current
    def regain_zone(self, zone):
        for function, arguments in self._lost_zones.pop(zone, ()):
            function(*arguments)

    @current
    def calm(self):
        """End every fault, revive letters, release disks and finish the attaches that hang.

        Hidden letters, limits, buckets and transition times stay, and late calls still land.
        """
        self._end_faults()
        for zone in list(self._lost_zones):
            self.regain_zone(zone)
        for instance in [*self._dead, *self._held]:
            self._reboot(instance)
        for volume, instance in list(self._hung):
            self.unstick(volume, instance)

    def _put_off(self, volume, function, *arguments):
        """Whether the volume's zone is lost. If so, the function is called once that is back."""
        found = self._get(volume) if self._lost_zones else None
        if found is None or found.zone not in self._lost_zones:
            return False
        self._lost_zones[found.zone].append((function, arguments))
        return True

    def _new_id(self, prefix):
        return f"{prefix}-0{self._ids.getrandbits(64):016x}"

    def _create(self, thing, new):
        if thing.id in self._timelines:
            raise ValueError(f"{thing.id} exists already")
        listed = self._listed[thing.id.partition("-")[0]]
        timeline = self._timelines[thing.id] = Timeline(len(listed), None if new else thing)
        listed.append(timeline)
        if new:
            timeline.add(self._time, thing)

    def _change(self, id, **changes):
        timeline = self._timelines[id]
        timeline.add(self._time, replace(timeline.at(None), **changes))

    def _free_device(self, instance):
        found = self._get(instance)
        taken = {letter(each.device) for each in found.attachments}
        return next(each for each in _BY_HAND if letter(each) not in taken)

    def _in(self, seconds, function, *arguments):
        if seconds:
            self.after(seconds, function, *arguments)
        else:
            function(*arguments)

    @current
    def _pass_through(self, instance, passing, final, seconds, hibernated, code=None):
        def arrive():
            if not seconds or self.instance_state(instance) == passing:
                self.set_state(instance, final, hibernated=hibernated, code=code)

        if seconds:
            self.set_state(instance, passing, hibernated=hibernated, code=code)
        self._in(seconds, arrive)

    def _reboot(self, instance):
        self._dead.pop(instance, None)
        for volume in list(self._held.get(instance, ())):
            self.release(volume, instance)

    def _swap(self, old, new):
        """Replace, add (`old` is None) or remove (`new` is None) on both sides."""
        either = old or new
        for id in filter(None, (either.volume, either.instance)):
            before = self._get(id).attachments
            after = (new if each is old else each for each in before) if old else (*before, new)
            self._change(id, attachments=tuple(filter(None, after)))
        return new

    def _still(self, attachment, *states):
        """That same attachment as it is now, if it is in one of those states."""
        now = self._pair(attachment.volume, attachment.instance)
        return now if now and now.serial == attachment.serial and now.state in states else None

    def _begin_attach(self, volume, instance, device, card, by):
        serial = next(self._serials)
        new = Attachment(volume, instance, device, "attaching", self._time, card, by, serial)
        self._swap(None, new)
        if self._get(volume).lingering:
            self._change(volume, lingering=())
        return new

    def _finish_attach(self, attachment):
        if self._put_off(attachment.volume, self._finish_attach, attachment):
            return
        if now := self._still(attachment, "attaching"):
            self._hung.pop((now.volume, now.instance), None)
            self._swap(now, replace(now, state="attached"))
            self._plugged.add(now.serial)
            self._record("attach", now, now.attach_time)
            if self.on_attached:
                self.on_attached(now.volume, now.instance)

    def _undo_attach(self, attachment):
        if now := self._still(attachment, "attaching"):
            self._remove(now)

    def _begin_detach(self, attachment, seconds):
        self._hung.pop((attachment.volume, attachment.instance), None)
        self._detach_began.setdefault(attachment.serial, self._time)
        detaching = self._swap(attachment, replace(attachment, state="detaching"))
        self.after(seconds, self._finish_detach, detaching)

    def _finish_detach(self, attachment):
        if self._put_off(attachment.volume, self._finish_detach, attachment):
            return
        if not (now := self._still(attachment, "detaching", "busy")):
            return
        if now.volume in self._held.get(now.instance, ()) and now.serial in self._plugged:
            self._swap(now, replace(now, state="busy"))
        else:
            self._remove(now)

    def _remove(self, attachment):
        volume, instance = attachment.volume, attachment.instance
        self._swap(attachment, None)
        self._hung.pop((volume, instance), None)
        self._held.get(instance, {}).pop(volume, None)
        self._record("detach", attachment, self._detach_began.pop(attachment.serial, math.inf))
        if self.detached_lingers:
            self._change(volume, lingering=(replace(attachment, state="detached"),))
            self.after(self.detached_lingers, self._stop_lingering, attachment)
        if attachment.serial in self._plugged:
            self._plugged.remove(attachment.serial)
            if self.on_detached:
                self.on_detached(volume, instance)

    def _stop_lingering(self, attachment):
        found = self._get(attachment.volume)
        if found and [each.serial for each in found.lingering] == [attachment.serial]:
            self._change(found.id, lingering=())

    def _record(self, kind, attachment, began):
        if began <= self._time:
            pair = attachment.volume, attachment.instance
            keep(self._transitions, Transition(kind, *pair, began, self._time))


def _check_state(state):
    if state not in STATE_CODES:
        raise ValueError(f"{state!r} is not one of {list(STATE_CODES)}")
