"""An agent moves only volumes of its own group, and only while its token is good."""

from tests.simulation.checks import calls
from tests.simulation.checks.past import BLIND, SLACK, pair_of, require
from tests.simulation.story import SETTLE_TIME

_NOTICED_WITHIN = 1 + SLACK  # a revocation


def check_calls_for_agents(past):
    for call in past.attaches:
        asked = past.behind(call, "attach", call.params["InstanceId"])
        if _only_agents(asked):
            inside = True in past.in_group(*pair_of(call), call.at - BLIND, call.at)
            require(inside, "an agent attached outside its group:", call)
    for call in past.detaches:
        if call.took_effect:
            _check_detach(past, call)


def _only_agents(requests):
    return requests and all(each.by_agent for each in requests)


def _check_detach(past, call):
    volume, holder = pair_of(call)
    target = calls.target_of(past, call)
    asked, takeovers = calls.detaches_behind(past, call), calls.takeovers_behind(past, call)
    if not _only_agents(asked + takeovers) or calls.undoes_own_attach(past, call, target):
        return
    by_a_peer = any(past.group(each.instance) == past.group(holder) for each in takeovers)
    inside = any(
        True in past.in_group(volume, holder, e.began - SETTLE_TIME, call.at) for e in asked
    )
    since = target.attach_time - (BLIND if target.by == "hand" else 0)
    its_own = asked and any(
        each.by_agent
        and each.open_during(since, call.at)
        and True in past.in_group(volume, holder, each.began - SETTLE_TIME, each.closed)
        for each in past.asked("attach", volume, holder)
    )
    require(by_a_peer or inside or its_own, "an agent detached outside its group:", call)


def check_tokens(past):
    for use in past.notes.token_uses:
        revoked_at = past.notes.revoked_at.get(use.token)
        if not use.accepted:
            revoked = revoked_at and revoked_at <= use.ended
            expired = past.may_seem_longer(past.notes.issued_at[use.token], use.ended)
            require(revoked or expired, "a good token was refused at", use.began)
        elif revoked_at and use.began > revoked_at + _NOTICED_WITHIN:
            blind = past.troubled(
                use.began - _NOTICED_WITHIN, use.began, "freeze", "database", "stop"
            )
            require(blind, "a revoked token was accepted at", use.began)
