// The fleet in figures, what holds it back, and the unfinished attachments, stuck ones first.

import { $, ago, element, say, sync } from "./dom.js";
import { chip, count, instanceLink, volumeLink } from "./parts.js";

const FOLDED = 5;

export function showStatus(status, unfolded) {
  const inState = (state) => status.attachments[state] ?? 0;
  const stuck = inState("uncertain");
  const moving = inState("attaching") + inState("detaching");
  document.title = `${stuck ? `(${stuck} stuck) ` : ""}attachsvc ${status.region}`;
  say($("deployment"), `${status.region} · v${status.version}`);
  sync($("banners"), banners(status), ([tone, text]) => element(`p.banner.${tone}`, {}, text));
  const figures = [
    { name: "Instances", value: status.instances },
    { name: "Attached", value: inState("attached") },
    { name: "In progress", value: moving },
    { name: "Stuck", value: stuck, tone: "bad" },
    { name: "Quarantined letters", value: status.quarantined_letters, tone: "warning" },
    { name: "Silent agents", value: status.silent_agents, tone: "warning" },
    { name: "Last sweep", at: status.swept_at },
  ];
  sync($("figures"), figures, figure);
  showUnfinished(status.unfinished, stuck + moving, unfolded);
}

function banners({ pause, ec2_problem: problem, ...status }) {
  const by = pause.actor ? ` by ${pause.actor}` : "";
  const why = pause.reason ? ` Reason: ${pause.reason}` : "";
  return [
    problem && ["bad", `This may be out of date. ${problem}`],
    pause.paused && ["warning", `Paused${by}: nothing is attached or detached.${why}`],
    status.delete_on_termination && [
      "warning",
      `Data volumes that a termination would delete: ${count(status.delete_on_termination)}, such as ${status.delete_on_termination_volumes[0]}.`,
    ],
  ].filter(Boolean);
}

function figure({ name, value, tone, at }) {
  const content = value === undefined ? (at ? ago(at) : "not yet") : count(value);
  const spec = value && tone ? `div.card.${tone}` : "div.card";
  return element(spec, {}, element("dt", {}, name), element("dd", {}, content));
}

function showUnfinished(all, total, unfolded) {
  const listed = unfolded ? all : all.slice(0, FOLDED);
  $("unfinished").hidden = all.length === 0;
  const part = listed.length < total ? `${listed.length} of ${count(total)}, ` : "";
  say($("unfinished-count"), `${part}stuck first`);
  say($("unfold"), all.length > FOLDED && (unfolded ? "Show fewer" : "Show more"));
  sync($("unfinished-list"), listed, unfinished);
}

function unfinished(attachment) {
  const { state, desired, device } = attachment;
  const what = element(
    "p",
    {},
    volumeLink(attachment.volume_id),
    desired === "detached" ? " from " : " to ",
    instanceLink(attachment.instance_id),
    device && [" at ", element("code", {}, device)],
  );
  const why = element("p.reason", {}, attachment.waiting_for);
  return element("li", { "data-state": state }, chip(state), what, ago(attachment.updated_at), why);
}
