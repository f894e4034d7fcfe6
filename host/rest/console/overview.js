// @ts-check
// All connectors, and the workers.

import { call } from "./api.js";
import { card, h, table } from "./dom.js";
import {
  badge,
  lag,
  needsAttention,
  pageOf,
  progressBar,
  rate,
  some,
  total,
  troubleOf,
  worstState,
} from "./figures.js";

/** @typedef {import("./figures.js").Status} Status */

/** @type {(shell: import("./main.js").Shell) => import("./main.js").Page} */
export function overview(shell) {
  /** @type {Status[]} */
  let all = [];
  return {
    async refresh() {
      const listed = await call("GET", ["connectors"], undefined, "?expand=status");
      all = Object.values(listed).map(({ status }) => status);
    },
    view() {
      const troubled = all.filter((status) => needsAttention(worstState(status)));
      const verdict = troubled.length ? `${troubled.length} of ${all.length} need attention` : "None needs attention";
      const rows = [...troubled, ...all.filter((status) => !troubled.includes(status))].map(row);
      return [
        h(
          "div",
          { class: "bar" },
          h("h1", {}, "Connectors"),
          all.length > 0 && h("span", { class: troubled.length ? "bad" : "muted" }, verdict),
          shell.isAdmin && h("a", { class: "button primary push", href: "#/new" }, "New connector"),
        ),
        h(
          "section",
          { id: "connectors", "aria-label": "Connectors" },
          all.length
            ? table(["Name", "Type", "State", "#Rate", "#Lag", "Detail"], rows)
            : "There is none yet. A source writes a database's changes to Kafka, and a sink takes them from there.",
        ),
        card(
          "workers",
          "Workers",
          table(
            ["Worker", "#Tasks", "Running"],
            shell.workers.map((id) => worker(id, all)),
          ),
        ),
      ];
    },
  };
}

/** @type {(status: Status) => import("./dom.js").Child[]} */
function row(status) {
  const { name, type, connector, tasks } = status;
  const trace = [connector, ...tasks].map(troubleOf).find(Boolean);
  const lost = total(tasks, "dead_letters");
  const calm = lost
    ? h("small", { class: "warn" }, some(lost, "dead letter"))
    : h("small", {}, tasks[0]?.progress?.phase);
  const detail = trace ? h("small", {}, trace) : progressBar(tasks) || calm;
  return [h("a", { href: pageOf(name) }, name), type, badge(worstState(status)), rate(tasks), lag(tasks), detail];
}

/** @type {(id: string, all: Status[]) => import("./dom.js").Child[]} */
function worker(id, all) {
  const own = all.flatMap(({ name, tasks }) =>
    tasks.filter((task) => task.worker_id === id).map((task) => h("a", { href: pageOf(name) }, `${name}/${task.id}`)),
  );
  return [id, own.length, own.map((link, index) => [index > 0 && ", ", link])];
}
