// The side panel: the fleet's latest events, or one volume's explanation and timeline.

import { $, ago, element, say, sync } from "./dom.js";
import { chip, instanceLink, volumeLink } from "./parts.js";

/** `page` is null while it is being fetched. */
export function showHistory(volume, page, canGrow) {
  say($("history-title"), volume || "Latest events");
  $("history-title").classList.toggle("id", Boolean(volume));
  $("close").hidden = !volume;
  const events = (page?.items ?? []).map((each) => (volume ? { ...each, volume_id: null } : each));
  sync($("events"), events, event);
  say($("no-events"), events.length === 0 && (page ? "Nothing is on record." : "Loading…"));
  $("older").hidden = !(page?.next && canGrow);
}

/** Takes an explanation, `{failure}` or null. */
export function showExplanation(explanation) {
  sync($("explanation"), explanation ? [explanation] : [], explained);
}

function explained({ failure, ...explanation }) {
  if (failure) return element("p.error", {}, failure);
  const { observed_at: at, ec2_problem: problem, next_command: command } = explanation;
  const state = explanation.volume_state ?? "no such volume";
  return element(
    "div",
    {},
    problem && element("p.error", {}, problem),
    at && element("p.muted", {}, `EC2 showed ${state}, `, ago(at)),
    explanation.attachments.map((each) => holder(each, at ? "absent" : "unknown")),
    element("p.advice", {}, explanation.advice),
    command && element("pre", {}, command.split(/( )/).map(unbroken)),
  );
}

// A browser would otherwise wrap at the hyphen of an id.
const unbroken = (word) => (word === " " ? word : element("span", {}, word));

function holder({ attachment, ...known }, ifNotShown) {
  const mounted = known.reported_mounted ? "mounted, " : "not mounted, ";
  const facts = [
    ["Device", attachment.device && element("code", {}, attachment.device)],
    ["Waiting", attachment.waiting_for],
    ["Error", attachment.error?.detail],
    ["In EC2", [known.ec2_state ?? ifNotShown, known.instance_state && `; instance ${known.instance_state}`]],
    ["Agent", known.reported_at ? [mounted, ago(known.reported_at)] : "no report"],
    ["Asked by", known.asked_by && [known.asked_by, ...(known.asked_at ? [", ", ago(known.asked_at)] : [])]],
    ["Reason", known.reason],
    ["Warning", known.warning],
  ];
  const rows = facts
    .filter(([, value]) => value)
    .flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]);
  const heading = element("p.row", {}, chip(attachment.state), instanceLink(attachment.instance_id));
  return element("div.holder", {}, heading, element("dl", {}, rows));
}

function event(each) {
  const kind = element("strong", {}, each.kind.replaceAll("_", " "));
  const actor = element("span.muted", {}, "by ", element("bdi", {}, each.actor));
  const ids = [
    each.volume_id && volumeLink(each.volume_id),
    each.instance_id && instanceLink(each.instance_id),
    each.device && element("code", {}, each.device),
    each.code && element("code.error", {}, each.code),
  ];
  return element(
    "li",
    { "data-state": each.code ? "failed" : each.kind },
    element("p.row", {}, kind, actor, ago(each.at)),
    element("p", {}, each.detail),
    each.reason && element("blockquote", {}, each.reason),
    element("p.ids", {}, ids),
    each.aws_request_id && element("p.ids.muted", {}, `AWS request ${each.aws_request_id}`),
  );
}
