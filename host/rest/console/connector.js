// @ts-check
// One connector.

import { call, get } from "./api.js";
import { chart } from "./chart.js";
import { card, h, table } from "./dom.js";
import {
  badge,
  clock,
  count,
  duration,
  editorOf,
  lag,
  progressBar,
  rate,
  stateOf,
  total,
  troubleOf,
  worstState,
} from "./figures.js";

/** @typedef {import("./figures.js").Status} Status */
/** @typedef {import("./figures.js").Task} Task */

/** The worker reads a topic to answer, so they are not asked for at every refresh. */
const OFFSETS_EVERY_MS = 10_000;
const MOST_OFFSETS = 200;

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
    offsetsDue = Date.now() + OFFSETS_EVERY_MS;
    shell.draw();
  }

  /** @type {(label: string, act: () => Promise<unknown> | unknown) => Element} */
  const button = (label, act) => h("button", { type: "button", onclick: () => shell.act(act) }, label);

  function snapshot() {
    const tables = prompt("Read which tables again? Give database.table with commas between, or * for all.", "*");
    return tables && call("POST", ["connectors", name, "snapshots"], { tables: tables.split(",") });
  }

  async function remove() {
    if (!confirm(`Delete ${name}? Its offsets stay, so a connector of that name would resume.`)) return;
    await call("DELETE", ["connectors", name]);
    location.hash = "#/";
  }

  function actions() {
    const verb = ["PAUSED", "STOPPED"].includes(status.connector.state) ? "Resume" : "Pause";
    return [
      button(verb, () => call("PUT", ["connectors", name, verb.toLowerCase()])),
      button("Restart", () => call("POST", ["connectors", name, "restart"], undefined, "?includeTasks=true")),
      status.type === "source" && button("Snapshot again", snapshot),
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
      const lags = chart(
        "Lag",
        history.map((at) => [at.time, at.lag_records ?? at.lag_seconds]),
        type === "sink" ? count : duration,
        type === "sink" ? 10 : 1,
      );
      return [
        h(
          "div",
          { class: "bar", id: "title" },
          h("h1", {}, name),
          badge(worstState(status)),
          h("span", { class: "muted" }, type),
          h("a", { class: "button push", href: editorOf(name) }, shell.isAdmin ? "Edit" : "Config"),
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
        deadLetters(tasks),
        notices(tasks),
        card("offsets", "Offsets", offsets),
      ];
    },
  };
}

/** @type {(task: Task) => import("./dom.js").Child[]} */
function taskRow(task) {
  const { records, errors } = task.metrics ?? {};
  return [
    task.id,
    badge(stateOf(task)),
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
    const [{ id, metrics }, trace] = [task, troubleOf(task)];
    const [who, last] = [id === undefined ? "The config" : `Task ${id}`, metrics?.last_error];
    if (trace) return [h("small", {}, who), h("p", { class: "text bad" }, trace)];
    return last
      ? [
          h("small", {}, `${who} has recovered from this, at ${clock(last.time)}`),
          h("p", { class: "text" }, last.message),
        ]
      : [];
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
function deadLetters(tasks) {
  const recent = tasks
    .flatMap((task) => task.metrics?.recent_dead_letters ?? [])
    .reverse()
    .sort((a, b) => b.time - a.time);
  const rows = recent.map(({ time, message }) => [clock(time), h("span", { class: "text" }, message)]);
  return (
    rows.length > 0 &&
    card("dead-letters", `Dead letters: ${total(tasks, "dead_letters")}`, table(["Time", "Message"], rows))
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
  const rows = offsets.slice(0, MOST_OFFSETS).map(({ partition, offset }) => [members(partition), members(offset)]);
  const rest = offsets.length > MOST_OFFSETS && h("small", {}, `And ${offsets.length - MOST_OFFSETS} more.`);
  return rows.length ? [table(["Partition", "Resumes at"], rows), rest] : "None is stored yet.";
}
