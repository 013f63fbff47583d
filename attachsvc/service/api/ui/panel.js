// One volume: what it is, where it is and how it fares, what to do next, its jobs and its history.

import { Refusal, get } from "./api.js";
import { $, element, say } from "./dom.js";
import { FIRST_EVENTS, showEvents } from "./events.js";
import { volumes } from "./names.js";
import { blockedNotice, jobNotice, mountNotice } from "./notices.js";
import { bytes, chip, instanceWithId, joined, mountState, prose, size, tagList, usage, volumeLink } from "./parts.js";
import { ago, since } from "./times.js";

// An explanation costs an EC2 read, so it is kept this long unless the volume has news.
const EXPLANATION_LIFE = 30_000; // milliseconds
const JOBS_SHOWN = 5;

export class Panel {
  limit = FIRST_EVENTS;
  events = null;
  jobs = [];
  mounts = [];
  reports = new Map();
  explanation = null;
  #explained = null;
  #explaining = false;

  /** `onExplained` is called when an explanation has arrived, which `read` does not wait for. */
  constructor(id, onExplained) {
    Object.assign(this, { id, onExplained });
  }

  /** Reports change without an event, so they are read each time. None of this calls EC2. */
  async read(signal) {
    const items = async (path, query) => (await get(path, { volume_id: this.id, ...query }, signal)).items;
    const report = async (id) => [id, await get(`instances/${id}/report`, {}, signal)];
    const [events, jobs, mounts, reports] = await Promise.all([
      items("events", { newest_first: true, limit: this.limit + 1 }),
      items("jobs", { limit: JOBS_SHOWN }),
      items("mounts", {}),
      Promise.all(this.#holders().map(report)),
    ]);
    Object.assign(this, { events, jobs, mounts, reports: new Map(reports) });
  }

  async explainIfChanged(status) {
    const news = JSON.stringify([
      this.events[0]?.id,
      status.pause.paused,
      status.blocked_volume_list.find((each) => each.volume_id === this.id)?.reason,
      status.unfinished.filter((each) => each.volume_id === this.id),
      this.mounts.map((each) => [each.state, each.reason]),
      [...this.reports.values()].map((each) => each.revision),
    ]);
    const fresh = this.#explained?.news === news && performance.now() - this.#explained.at < EXPLANATION_LIFE;
    if (fresh || this.#explaining) return;
    this.#explaining = true;
    try {
      this.explanation = await get(`volumes/${this.id}/explanation`, {});
      this.#explained = { news, at: performance.now() };
      volumes.outdate(this.id);
    } catch (error) {
      if (error instanceof Refusal) this.explanation = { failure: error.message };
    }
    this.#explaining = false;
    this.onExplained();
  }

  show() {
    const volume = volumes.find(this.id);
    say($("panel-title"), volume?.name && element("bdi", {}, volume.name), element("span.id", {}, this.id));
    say($("about"), volume && about(volume));
    say($("explanation"), this.explanation ? this.#story() : element("p.muted", {}, "Asking EC2…"));
    const elsewhere = this.explanation ? this.mounts.filter((each) => !this.#holders().includes(each.instance_id)) : [];
    const blocked = this.explanation?.growth_blocked;
    say(
      $("panel-notices"),
      notices("Growth", blocked ? [blockedNotice(blocked)] : []),
      notices("Wanted elsewhere", elsewhere.map(mountNotice)),
      notices("Jobs", this.jobs.map(jobNotice)),
    );
    showEvents($("panel-events"), this.events, this.limit, this.id);
  }

  #holders() {
    return (this.explanation?.attachments ?? []).map((each) => each.attachment.instance_id);
  }

  #story() {
    const { failure, observed_at: at, ec2_problem: problem, next_command: command, ...explanation } = this.explanation;
    if (failure) return element("p.error", {}, prose(failure));
    return [
      problem && element("p.error", {}, prose(problem)),
      explanation.attachments.map((each) => {
        const id = each.attachment.instance_id;
        const mounts = this.mounts.filter((mount) => mount.instance_id === id);
        return holder(each, mounts, this.reports.get(id), at ? "absent" : "unknown");
      }),
      element("p.advice", {}, prose(explanation.advice)),
      command && element("pre", {}, command.split(/( )/).map(unbroken)),
      at && element("small.muted", {}, `EC2 showed ${explanation.volume_state ?? "no such volume"}, `, ago(at)),
    ];
  }
}

const notices = (title, rows) => rows.length > 0 && [element("h3", {}, title), element("ul", {}, rows)];

// A browser would otherwise wrap at the hyphen of an id.
const unbroken = (word) => (word === " " ? word : element("span", {}, word));

function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  const row = ([name, value]) => element("div", { "data-key": name }, element("dt", {}, name), element("dd", {}, value));
  return known.length > 0 && element("dl", {}, known.map(row));
}

function about({ set_aside: aside, ...volume }) {
  return [
    element("p", {}, joined([size(volume), volume.type, volume.zone, volume.encrypted && "encrypted", volume.multi_attach && "Multi-Attach"])),
    tagList(volume.tags),
    facts([
      ["Class", volume.class],
      ["Idle", volume.idle_since && since(volume.idle_since)],
      ["Replaced by", volume.replaced_by && volumeLink(volume.replaced_by)],
      ["Set aside", aside && [aside.damaged && "as damaged: ", prose(aside.reason), ", ", ago(aside.since)]],
    ]),
  ];
}

function holder({ attachment, ...known }, mounts, report, ifNotShown) {
  // A report need not have `mounts`, and then says only which volumes are mounted.
  const mounted = report ? report.mounted.includes(attachment.volume_id) : known.reported_mounted;
  const reportedAt = report?.revision ? report.at : known.reported_at;
  const inBrief = reportedAt ? [mounted ? "mounted, " : "not mounted, ", ago(reportedAt)] : "no report";
  return element(
    "div.holder",
    { "data-key": attachment.instance_id },
    element("p.row", {}, chip(attachment.state), element("span", {}, instanceWithId(attachment.instance_id))),
    facts([
      ["Device", attachment.device && element("code", {}, attachment.device)],
      ["Waiting", prose(attachment.waiting_for)],
      ["Error", prose(attachment.error?.detail)],
      ["In EC2", [known.ec2_state ?? ifNotShown, known.instance_state && `; instance ${known.instance_state}`]],
      ["Agent", mounts.length ? mounts.map(mountFacts) : inBrief],
      ["Held by", known.held_by],
      ["Asked by", known.asked_by && [known.asked_by, known.asked_at && [", ", ago(known.asked_at)]]],
      ["Reason", known.reason],
      ["Warning", prose(known.warning)],
    ]),
  );
}

function mountFacts(mount) {
  const used = usage(mount);
  return element(
    "div.mount",
    {},
    element("p", {}, chip(mountState(mount)), " ", mount.path && element("code", {}, element("bdi", {}, mount.path))),
    mount.state !== "mounted" && mount.reason && element("p", {}, prose(mount.reason)),
    used && element("p", {}, used, ` of ${bytes(mount.size_bytes)}`),
    element("p.muted", {}, joined([mount.workload && element("bdi", {}, mount.workload), ago(mount.reported_at)], ", ")),
  );
}
