// @ts-check
// The page of one connector.

import { call, get } from "./api.js";
import { chart } from "./chart.js";
import { card, h, table } from "./dom.js";
import {
  badge,
  formatTime,
  count,
  duration,
  editorUrl,
  lag,
  progressBar,
  rate,
  displayState,
  total,
  currentError,
  worstState,
} from "./status.js";

/** @typedef {import("./status.js").Status} Status */
/** @typedef {import("./status.js").Task} Task */

/** The worker must read a topic to return the offsets, so they are refreshed less often than the status. */
const OFFSETS_REFRESH_MS = 10_000;
const MAX_OFFSETS_SHOWN = 200;

/** @type {(shell: import("./main.js").Shell, name: string) => import("./main.js").Page} */
export function connector(shell, name) {
  /** @type {Status} */
  let status;
  /** @type {{time: number, records_per_second: number, lag_records: number | null, lag_seconds: number | null}[]} */
  let history = [];
  /** @type {import("./dom.js").Child} */
  let offsets = "Reading…";
  let offsetsDue = 0;

  async function readOffsets() {
    offsetsDue = Infinity;
    offsets = await get("connectors", name, "offsets").then(offsetsTable, (error) => error.message);
    offsetsDue = Date.now() + OFFSETS_REFRESH_MS;
    shell.draw();
  }

  /** @type {(label: string, act: () => Promise<unknown> | unknown) => Element} */
  const button = (label, act) => h("button", { type: "button", onclick: () => shell.act(act) }, label);

  function snapshot() {
    const tables = prompt("Read which tables again? Give a comma-separated list of database.table, or * for all.", "*");
    return tables && call("POST", ["connectors", name, "snapshots"], { tables: tables.split(",") });
  }

  function cancelSnapshot() {
    const isSure = confirm(`Cancel the snapshots of ${name}? The rows that have not been read will not be sent.`);
    return isSure && call("DELETE", ["connectors", name, "snapshots"]);
  }

  async function remove() {
    if (!confirm(`Delete ${name}? Its offsets are kept, so a new connector with that name would resume from them.`))
      return;
    await call("DELETE", ["connectors", name]);
    location.hash = "#/";
  }

  function actions() {
    const verb = ["PAUSED", "STOPPED"].includes(status.connector.state) ? "Resume" : "Pause";
    return [
      button(verb, () => call("PUT", ["connectors", name, verb.toLowerCase()])),
      button("Restart", () => call("POST", ["connectors", name, "restart"], undefined, "?includeTasks=true")),
      status.type === "source" && button("Snapshot again", snapshot),
      status.type === "source" &&
        status.tasks[0]?.progress?.phase === "snapshot" &&
        button("Cancel snapshot", cancelSnapshot),
      button("Delete", remove),
    ];
  }

  return {
    async refresh() {
      [status, history] = await Promise.all([get("connectors", name, "status"), get("connectors", name, "history")]);
      if (Date.now() > offsetsDue) readOffsets();
    },
    view() {
      const { tasks, type } = status;
      const rates = chart(
        "Throughput",
        history.map((at) => [at.time, at.records_per_second]),
        count,
        10,
      );
      const isInSeconds = type !== "sink" || history.some((at) => at.lag_seconds !== null);
      const lags = chart(
        "Lag",
        history.map((at) => [at.time, isInSeconds ? at.lag_seconds : at.lag_records]),
        isInSeconds ? duration : count,
        isInSeconds ? 1 : 10,
      );
      return [
        h(
          "div",
          { class: "bar", id: "title" },
          h("h1", {}, name),
          badge(worstState(status)),
          h("span", { class: "muted" }, type),
          h("a", { class: "button push", href: editorUrl(name) }, shell.isAdmin ? "Edit" : "Config"),
          shell.isAdmin && actions(),
        ),
        errors(status),
        progress(tasks),
        h(
          "div",
          { class: "columns", id: "charts" },
          card("rate", `Throughput: ${rate(tasks)}`, rates),
          card("lag", `Lag: ${lag(tasks)}`, lags),
        ),
        tasks.length > 0 &&
          card(
            "tasks",
            "Tasks",
            table(["Task", "State", "Worker", "#Records", "#Rate", "#Lag", "#Errors"], tasks.map(taskRow)),
          ),
        sources(tasks),
        rejectedRecords(tasks),
        notices(tasks),
        card("offsets", "Offsets", offsets),
      ];
    },
  };
}

/** How far a sink's target has come in each of its sources. @type {(tasks: Task[]) => Element | false} */
function sources(tasks) {
  /** @type {{checkpoints: string, position: {offset: object}[], time: number | null, lag_seconds: number | null}[]} */
  const all = tasks[0]?.progress?.sources ?? [];
  if (!Array.isArray(all) || !all.length || !all.every((source) => Array.isArray(source?.position))) return false;
  const rows = all.map((source) => [
    source.checkpoints,
    source.time === null ? "–" : new Date(source.time).toLocaleString(),
    h("code", {}, source.position.map(({ offset }) => JSON.stringify(offset)).join(" ")),
    source.lag_seconds === null ? "–" : duration(source.lag_seconds),
  ]);
  return card("sources", "Sources", table(["Checkpoints", "Time reached", "Position reached", "#Lag"], rows));
}

/** @type {(task: Task) => import("./dom.js").Child[]} */
function taskRow(task) {
  const { records, errors } = task.metrics ?? {};
  return [
    task.id,
    badge(displayState(task)),
    task.worker_id,
    records?.toLocaleString("en"),
    rate([task]),
    lag([task]),
    errors,
  ];
}

/** @type {(status: Status) => Element | false} */
function errors({ connector, tasks }) {
  const lines = [connector, ...tasks].flatMap((task) => {
    const subject = task.id === undefined ? "The config" : `Task ${task.id}`;
    const error = currentError(task);
    if (error) return [h("small", {}, subject), h("p", { class: "text bad" }, error)];
    const pastError = task.metrics?.last_error;
    if (!pastError) return [];
    return [
      h("small", {}, `${subject} has recovered from this error, which occurred at ${formatTime(pastError.time)}`),
      h("p", { class: "text" }, pastError.message),
    ];
  });
  return lines.length > 0 && card("errors", "Last error, and what to do", lines);
}

/** @type {(tasks: Task[]) => Element | false} */
function progress(tasks) {
  const bar = progressBar(tasks);
  const tables = Object.entries(tasks[0]?.progress?.snapshots ?? {}).filter(([, { state }]) => state !== "done");
  const rows = tables.slice(0, 10).map(([name, { state, rows }]) => [name, state, rows.toLocaleString("en")]);
  return bar && card("progress", "Progress", bar, rows.length > 0 && table(["Table", "State", "#Rows read"], rows));
}

/** @type {(tasks: Task[]) => Element | false} */
function rejectedRecords(tasks) {
  const recent = tasks
    .flatMap((task) => task.metrics?.recent_dead_letters ?? [])
    .reverse()
    .sort((a, b) => b.time - a.time);
  const rows = recent.map(({ time, message }) => [formatTime(time), h("span", { class: "text" }, message)]);
  return (
    rows.length > 0 &&
    card("rejected-records", `Rejected records: ${total(tasks, "dead_letters")}`, table(["Time", "Message"], rows))
  );
}

/** @type {(tasks: Task[]) => Element | false} */
function notices(tasks) {
  const all = tasks.flatMap((task) => task.progress?.notices ?? []);
  return (
    all.length > 0 &&
    card(
      "notices",
      "Notices",
      all.map((notice) => h("p", { class: "text" }, notice)),
    )
  );
}

/** @type {(answer: {offsets: {partition: object, offset: object}[]}) => import("./dom.js").Child} */
function offsetsTable({ offsets }) {
  const members = (/** @type {object} */ all) => {
    const set = Object.entries(all).filter(([key, value]) => value || key.startsWith("kafka_"));
    return h("span", { class: "text" }, set.map(([key, value]) => `${key}: ${value}`).join("\n"));
  };
  const rows = offsets
    .slice(0, MAX_OFFSETS_SHOWN)
    .map(({ partition, offset }) => [members(partition), members(offset)]);
  const rest = offsets.length > MAX_OFFSETS_SHOWN && h("small", {}, `And ${offsets.length - MAX_OFFSETS_SHOWN} more.`);
  return rows.length ? [table(["Partition", "Resumes at"], rows), rest] : "No offset is stored yet.";
}
