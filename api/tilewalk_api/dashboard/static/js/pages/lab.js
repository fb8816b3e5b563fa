// The lab: its devices, the queue, and usage against quotas.

import { pageAddress, setTitle } from "../core/addresses.js";
import { get, send } from "../core/api.js";
import { element, update } from "../core/dom.js";
import { bytes, capitalised, count, duration } from "../core/format.js";
import { watch } from "../core/polling.js";
import { jobLink, progressBar, progressText } from "../widgets/job-state.js";
import { jobTable } from "../widgets/job-table.js";
import { badge, card, heading, hint, table } from "../widgets/parts.js";
import { failure, loading, notice, quiet } from "../widgets/states.js";

const NEARLY_FULL = 0.8;
const DEVICE_TONES = {
  busy: "busy",
  idle: "good",
  offline: "bad",
  disconnected: "bad",
  out_of_service: "bad",
  draining: "warning",
  drained: "warning",
};

function measures({
  device_seconds: seconds,
  days,
  stored_bytes: stored,
  queued_jobs: queued,
  quotas,
}) {
  const allowed = quotas.device_hours === null ? null : 3600 * quotas.device_hours;
  return [
    { title: `Device time in ${count(days)} days`, used: seconds, quota: allowed, write: duration },
    { title: "Stored", used: stored, quota: quotas.stored_bytes, write: bytes },
    { title: "Jobs queued or running", used: queued, quota: quotas.queued_jobs, write: count },
  ];
}

function gauge({ title, used, quota, write }) {
  const amount = element(
    "p",
    {},
    element("span.amount", {}, write(used)),
    element("span.detail", {}, quota === null ? " with no limit" : ` of ${write(quota)}`),
  );
  if (quota === null) return [amount];
  const share = used >= quota ? 1 : used / quota;
  const tone = share === 1 ? "bad" : share > NEARLY_FULL ? "warning" : "busy";
  return [amount, element(`progress.${tone}`, { value: share, "aria-label": title })];
}

const ownUsage = (usage) => [
  element(
    "div.tiles.even",
    {},
    measures(usage).map((measure) => element("div.tile", {}, hint(measure.title), gauge(measure))),
  ),
  usage.quotas.stored_bytes !== null &&
    hint(
      "To make room, tick and delete ",
      element("a", { href: pageAddress("jobs", { owner: usage.user }) }, "your jobs"),
      ", or delete uploaded files under New job.",
    ),
];

function allUsage({ users }) {
  const columns = Object.fromEntries(
    ["User", ...measures(users[0]).map(({ title }) => title)].map((title) => [title, "gauge"]),
  );
  const rows = users.map((usage) => ({
    key: usage.user,
    cells: [
      element("a.name", { href: pageAddress("jobs", { owner: usage.user }) }, usage.user),
      ...measures(usage).map(gauge),
    ],
  }));
  return table("Everyone's usage", columns, rows);
}

function occupation({ state, reason }, job) {
  if (job)
    return [
      jobLink(job),
      progressBar(job),
      hint([job.owner, progressText(job)].filter(Boolean).join(" · ")),
    ];
  return hint(
    reason ??
      { busy: "Running someone else's job.", idle: "Ready for work." }[state] ??
      "Not ready yet.",
  );
}

function deviceTile({ device, job }, act) {
  const isDrained = device.state === "drained" || device.state === "draining";
  const action = isDrained ? "enable" : "drain";
  // One button for both actions, so that it keeps the focus.
  const toggle = element(
    "button.link",
    { type: "button", value: action, onclick: ({ target }) => act(device, target.value) },
    capitalised(action),
  );
  const state = badge(
    DEVICE_TONES[device.state] ?? "neutral",
    capitalised(device.state.replaceAll("_", " ")),
  );
  return element(
    "div.tile",
    { "data-key": device.name },
    element(
      "header",
      {},
      element(
        "p",
        {},
        element("strong", {}, device.kind),
        " ",
        element("span.detail", {}, device.name),
      ),
      state,
    ),
    occupation(device, job),
    act && device.state !== "offline" && toggle,
  );
}

function queue({ jobs, totals }, session) {
  if (!jobs.length)
    return quiet(
      session.admin ? "Nothing is queued or running." : "You have nothing queued or running.",
    );
  const tally = Object.entries(totals).map(([status, total]) => {
    const listed = jobs.filter((job) => job.status === status).length;
    const all = element("a", { href: pageAddress("jobs", { status }) }, "See all");
    const text = `${count(total)} ${status === "running" ? "begun" : status}`;
    return total > listed
      ? [`${text}, of which these are the first ${listed}. `, all, ". "]
      : `${text}. `;
  });
  return [hint(tally), jobTable("Queue", jobs, { showOwner: session.admin })];
}

export function labPage({ signal, session }) {
  setTitle("Lab");
  const read = (path) => get(path, { signal });
  const errors = element("div");

  function liveCard(title, milliseconds, load, render) {
    const body = element("div.stack.tight", {}, loading());
    const refresh = watch(signal, {
      load,
      show: (value) => update(body, render(value)),
      fail: (error) => update(body, failure(error, refresh)),
      every: () => milliseconds,
    });
    return { node: card(title, null, body), refresh };
  }

  async function act(device, action) {
    try {
      await send("POST", `v1/devices/${encodeURIComponent(device.name)}/${action}`);
      update(errors);
    } catch (error) {
      update(errors, failure(error));
    }
    devices.refresh();
  }

  const devices = liveCard(
    "Devices",
    2000,
    () => read("ui/devices"),
    ({ devices: entries }) =>
      entries.length
        ? element(
            "div.tiles",
            {},
            entries.map((entry) => deviceTile(entry, session.admin && act)),
          )
        : notice(
            "warning",
            "No worker is running, so jobs will wait. Start one with `tilewalk worker`.",
          ),
  );
  devices.node.append(errors);
  return [
    heading("Lab"),
    devices.node,
    liveCard(
      "Queue",
      2000,
      () => read("ui/queue"),
      (front) => queue(front, session),
    ).node,
    liveCard("My usage", 5000, () => read("v1/usage"), ownUsage).node,
    session.user &&
      session.admin &&
      liveCard("Everyone", 5000, () => read("ui/usage"), allUsage).node,
  ];
}
