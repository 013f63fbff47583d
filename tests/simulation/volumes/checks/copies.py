"""Of a volume and its copies only one is in use, and a move carries every write along.

A volume counts as written to for as long as any instance has it attached.
"""

from tests.simulation.checks import calls
from tests.simulation.checks.past import BLIND, SLACK, pair_of, require


def check_one_live_copy(past):
    for volume in past.story.volumes:
        require(len(past.successors(volume)) <= 1, "two live copies of", volume)
    for call in past.attaches:
        volume = call.params["VolumeId"]
        live = past.is_live(volume, call.at) or _for_an_admins_look(past, call)
        require(live, "two live copies: this is not the one:", call)
        for copy in (each for each in past.copies if past.original(each) == volume):
            job = past.job_of(copy)
            during = job.began + SLACK < call.at < job.ended
            require(not during, "two live copies: attached while it was being replaced:", call)


def _for_an_admins_look(past, call):
    asked = past.of_kind("attach", call.at - BLIND, call.at)
    return any((e.volume, e.instance) == pair_of(call) and "restore" in e.options for e in asked)


def check_no_write_is_lost(past):
    for copy in past.copies:
        job, old, source = past.job_of(copy), past.original(copy), past.at_birth(copy).snapshot
        if job.state != "done" or past.abandoned_by(job):
            continue
        guarded, since = [past.made_by[copy].at, job.ended], past.made_by[copy].at
        if job.last.kind == "move":
            taken = past.at_birth(source)
            require(taken.volume == old, "a write is lost:", copy, "is not a copy of", old)
            guarded, since = [*guarded, past.made_by[source].at], taken.started_at
        ours = [each for each in past.attachments(old, since, job.ended) if each.by == "call"]
        require(not ours, "a write is lost:", ours, "while it was copied to", copy)
        # What someone attaches by hand is sure to be seen only by the reads that guard each step.
        for at in guarded:
            held = any(all(past.states(old, e, at - BLIND, at)) for e in past.story.instances)
            require(not held, "a write is lost:", old, "was attached at", at)


def check_detaches(past):
    for call in past.effective("DetachVolume"):
        target, (volume, holder) = calls.target_of(past, call), pair_of(call)
        since = call.at - BLIND
        if past.was_let_go(volume, holder, since, call.at):
            continue
        if calls.unseen_replacement(call, target) or calls.undoes_own_attach(past, call, target):
            continue
        takers = [e for e in past.of_kind("claim", since, call.at) if e.options.get("takeover")]
        calls.check_taken_over(past, call, [each for each in takers if each.instance != holder])
