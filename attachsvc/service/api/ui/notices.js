// One row for each thing that a counter counts: its state, what it is, since when, and why.

import { element } from "./dom.js";
import { bytes, chip, instanceWithId, joined, mountState, percentUsed, prose, volumeLink } from "./parts.js";
import { ago, inUtc } from "./times.js";

function notice(key, state, what, at, why) {
  return element(
    "li.notice",
    { "data-key": key },
    chip(state),
    element("p.what", {}, what),
    at && ago(at),
    why && element("p.why", {}, why),
  );
}

const code = (text) => element("code", {}, element("bdi", {}, text));

export function attachmentNotice({ volume_id: volume, instance_id: instance, device, state, ...attachment }) {
  const way = state === "attached" ? " on " : attachment.desired === "detached" ? " from " : " to ";
  const what = [volumeLink(volume), way, instanceWithId(instance), device && [" at ", code(device)]];
  return notice(`${instance} ${volume}`, state, what, attachment.updated_at, prose(attachment.waiting_for));
}

export function mountNotice(mount) {
  const { volume_id: volume, instance_id: instance, path } = mount;
  const subject = volume ? volumeLink(volume) : element("bdi", {}, mount.workload ?? "A mount");
  const what = [subject, " on ", instanceWithId(instance), path && [" at ", code(path)]];
  const state = mountState(mount);
  const left = () => `${Math.round(percentUsed(mount))}% used, with ${bytes(Math.max(0, mount.size_bytes - mount.used_bytes))} left`;
  return notice(`${instance} ${volume} ${path}`, state, what, mount.reported_at, state === "nearly full" ? left() : prose(mount.reason));
}

export function silentNotice({ instance_id: instance, reported_at: at }) {
  const why = "It has stopped reporting. What it had mounted may still be in use.";
  return notice(instance, "silent", ["The agent on ", instanceWithId(instance)], at, why);
}

export function blockedNotice({ volume_id: volume, used_percent: percent, reason, until }) {
  const why = joined([prose(reason), until && `next try at ${inUtc(until)}`]);
  return notice(volume, "cannot grow", [volumeLink(volume), ` is ${Math.round(percent)}% full`], null, why);
}

export function datasetNotice({ volume_id: volume, name, reason }) {
  return notice(`dataset ${volume}`, "needs an admin", ["The dataset ", code(name), " on ", volumeLink(volume)], null, prose(reason));
}

export function keptNotice({ volume_id: volume, reason }) {
  return notice(volume, "kept", [volumeLink(volume), " is an old copy, and billed until an admin deletes it"], null, prose(reason));
}

export function quarantineNotice({ instance_id: instance, letter, reason, at }) {
  const what = ["Letter ", code(letter), " on ", instanceWithId(instance)];
  return notice(`${instance} ${letter}`, "quarantined", what, at, prose(reason));
}

export function jobNotice(job) {
  const made = !job.volume_ids.includes(job.volume_id) && job.volume_id;
  const what = [
    element("strong", {}, job.kind.replaceAll("_", " ")),
    " ",
    joined(job.volume_ids.map(volumeLink), ", "),
    made && [job.volume_ids.length > 0 && " as ", volumeLink(made)],
    element("span.muted", {}, " by ", element("bdi", {}, job.actor)),
  ];
  const why = [
    prose(job.error?.detail ?? job.waiting_for),
    job.reason && element("q", {}, job.reason),
    ...[...job.snapshot_ids, job.id].map((id) => element("span.id", {}, id)),
  ];
  return notice(job.id, job.state, what, job.updated_at, joined(why));
}
