"""Making a World's claims as its agents would."""

from attachsvc.common.access import ANYONE, Caller, Role
from tests.support.jobs import IN_DB

PRIMARY, POOL = {"role": "primary"}, {"pool": "cache"}


def claim(world, instance, tags=PRIMARY, name="db", **options):
    """As the instance's agent, and unique unless the options say otherwise."""
    options = {"unique": tags is PRIMARY, "class_name": "db"} | options
    agent = Caller(f"agent:{instance}", Role.AGENT, instance, "token")
    return world.claim(name, instance, tags, caller=agent, **options)


def of_a_broker(world, instance, disk, **options):
    return claim(world, instance, {"disk": disk}, disk, same="broker", **options)


def release(world, instance, name="db"):
    return world.ask(lambda it: it.claims.release(ANYONE, instance, name, 300))


def instances(world, count, **more):
    return [world.ec2.add_instance(tags=IN_DB, **more) for _ in range(count)]


def follow(world, instance, name="db", wait=0):
    return world.ask(lambda it: it.claims.get(instance, name, wait))


def listed(world, state=None):
    return world.ask(lambda it: it.claims.page(state, None, ("", ""), 1000))


async def served(world, instance, name="db"):
    """The claim's answer, for someone who keeps asking after it as an agent does."""
    while (answer := await follow(world, instance, name, 60)).state == "attaching":
        pass
    return answer
