"""What a transaction can announce that it has changed."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from attachsvc.service.core.attachment.record import Pair


class Subject(StrEnum):
    ATTACHMENT = "attachment"  # one pair's record
    ANSWER = "answer"  # one of that pair's requests has ended
    INSTANCE = "instance"  # anything in its mapping
    VOLUME = "volume"  # any of its records
    REPORT = "report"  # what an instance's agent last said
    REQUESTS = "requests"  # what the running jobs ask of an instance's agent
    JOB = "job"
    CLAIM = "claim"  # its row, or the end of the attach or the job that it waits for
    FREED = "freed"  # a claim that waits in this group may now be served
    HEARD = "heard"  # an agent repeated its report, which changed nothing
    EVENTS = "events"
    PAUSE = "pause"
    LEASE = "lease"
    ANYTHING = "anything"


class Topic(NamedTuple):
    subject: Subject
    ids: tuple[str, ...] = ()


EVENTS, PAUSE, LEASE = Topic(Subject.EVENTS), Topic(Subject.PAUSE), Topic(Subject.LEASE)
ANYTHING = Topic(Subject.ANYTHING)  # news may have been missed


def attachment_topic(pair: Pair) -> Topic:
    return Topic(Subject.ATTACHMENT, pair)


def answer_topic(pair: Pair) -> Topic:
    return Topic(Subject.ANSWER, pair)


def instance_topic(instance_id: str) -> Topic:
    return Topic(Subject.INSTANCE, (instance_id,))


def volume_topic(volume_id: str) -> Topic:
    return Topic(Subject.VOLUME, (volume_id,))


def report_topic(instance_id: str) -> Topic:
    return Topic(Subject.REPORT, (instance_id,))


def requests_topic(instance_id: str) -> Topic:
    return Topic(Subject.REQUESTS, (instance_id,))


def job_topic(job_id: str) -> Topic:
    return Topic(Subject.JOB, (job_id,))


def claim_topic(instance_id: str, name: str) -> Topic:
    return Topic(Subject.CLAIM, (instance_id, name))


def freed_topic(group: str) -> Topic:
    return Topic(Subject.FREED, (group,))


def heard_topic(instance_id: str, at: float) -> Topic:
    return Topic(Subject.HEARD, (instance_id, f"{at:.1f}"))


def instances_in(topics: Iterable[Topic]) -> list[str]:
    return [topic.ids[0] for topic in topics if topic.subject == Subject.INSTANCE]
