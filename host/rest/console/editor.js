// @ts-check
// Creating and changing a connector. The form is made from what validation says of the config so far.

import { call, get } from "./api.js";
import { card, h } from "./dom.js";
import { pageOf } from "./figures.js";

/** @typedef {{definition: Record<string, any>, value: {errors: string[], recommended_values: string[]}}} Field */

/** @typedef {{key: string, message: string}} Finding */

const CLASS = "connector.class";
/** Nearly every config has these, though none is required alone. */
const USUAL = ["password", "database.password", "port", "topics", "topic.prefix", "table-name", "value.converter"];
const MASK = "********";

/** With no name, it is a new one. @type {(shell: import("./main.js").Shell, name?: string) => import("./main.js").Page} */
export function editor(shell, name) {
  /** @type {Map<string, string>} */
  let config = new Map();
  /** @type {{class: string, type: string}[]} */
  let plugins;
  /** @type {{configs: Field[], obstacles?: Finding[], warnings?: Finding[]} | undefined} */
  let report;
  /** The keys that have been in the config, whose fields stay when they are emptied. */
  const touched = new Set(USUAL);
  let [search, problem, pending, latest] = ["", "", false, 0];
  /** @type {string | null} The text of the JSON view, while that is open. */
  let json = null;

  const settings = () => Object.fromEntries(config);

  /** It logs in to the servers, so it runs when a field is left and not at each key. */
  async function validate() {
    const [turn, plugin] = [++latest, config.get(CLASS)];
    config.forEach((_, key) => touched.add(key));
    if (!plugin || !shell.isAdmin) return shell.draw();
    pending = true;
    shell.draw();
    const outcome = await call("PUT", ["connector-plugins", plugin, "config", "validate"], settings()).catch(
      (error) => error,
    );
    if (turn !== latest) return;
    [report, problem, pending] = outcome instanceof Error ? [report, outcome.message, false] : [outcome, "", false];
    shell.draw();
  }

  /** @type {(key: string, value: string) => void} */
  function set(key, value) {
    if (value === "") config.delete(key);
    else config.set(key, value);
  }

  /** It takes the body of a POST too. @type {() => boolean} */
  function takeJson() {
    try {
      const parsed = JSON.parse(json ?? "");
      const flat = parsed.config ? { name: parsed.name, ...parsed.config } : parsed;
      const given = Object.entries(flat).filter(([, value]) => value != null);
      config = new Map(given.map(([key, value]) => [key, typeof value === "string" ? value : JSON.stringify(value)]));
      problem = "";
      validate();
      return true;
    } catch (error) {
      problem = `That is not a config in JSON. ${error}`;
      shell.draw();
      return false;
    }
  }

  function switchView() {
    if (json === null) json = JSON.stringify(settings(), null, 2);
    else if (takeJson()) json = null;
    shell.draw();
  }

  async function save() {
    if (json !== null && !takeJson()) return;
    const address = location.hash;
    const own = name ?? config.get("name")?.trim() ?? "";
    if (name) await call("PUT", ["connectors", name, "config"], settings());
    else await call("POST", ["connectors"], { name: own, config: settings() });
    if (location.hash === address) location.hash = pageOf(own);
  }

  /** Those that validation knows, and then the config's others. @type {() => Field[]} */
  function fields() {
    const known = report?.configs ?? [];
    const others = [...new Set([...config.keys(), ...(search.includes(".") ? [search] : [])])];
    const isOther = (/** @type {string} */ key) => known.every(({ definition }) => definition.name !== key);
    const plain = others.filter(isOther).map((key) => ({
      definition: { name: key, group: "other keys" },
      value: { errors: [], recommended_values: [] },
    }));
    return [...known, ...plain].filter(({ definition }) => definition.name !== CLASS);
  }

  /** @type {(field: Field) => boolean} */
  function isShown({ definition, value }) {
    if (search)
      return (
        search === "*" || `${definition.name} ${definition.documentation}`.toLowerCase().includes(search.toLowerCase())
      );
    return definition.required || touched.has(definition.name) || value.errors.length > 0;
  }

  /** @type {(field: Field) => Element} */
  function input(field) {
    const { name: key, type, required, default_value: fallback, documentation = "" } = field.definition;
    const [id, value] = [`key:${encodeURIComponent(key)}`, config.get(key) ?? ""];
    const errors = field.value.errors.filter((error) => !error.startsWith("missing.") || value || !required);
    const choices = type === "BOOLEAN" ? ["true", "false"] : field.value.recommended_values;
    const common = {
      id,
      name: key,
      disabled: !shell.isAdmin || (key === "name" && name !== undefined),
      "aria-invalid": String(errors.length > 0),
      "aria-required": String(Boolean(required)),
      "aria-describedby": `${id}:help ${id}:errors`,
      oninput: (/** @type {any} */ event) => set(key, event.target.value),
      onchange: validate,
    };
    const option = (/** @type {string} */ choice) =>
      h("option", { value: choice, selected: choice === value }, choice || `default: ${fallback ?? "none"}`);
    const isSecret = type === "PASSWORD" || value === MASK;
    const control = choices.length
      ? h("select", common, [...new Set(["", ...choices, value])].map(option))
      : h("input", {
          ...common,
          value,
          placeholder: fallback,
          type: isSecret ? "password" : "text",
          spellcheck: "false",
          autocomplete: isSecret ? "new-password" : "off",
        });
    const help = documentation
      .split("`")
      .map((/** @type {string} */ part, /** @type {number} */ index) => (index % 2 ? h("code", {}, part) : part));
    return h(
      "div",
      { class: "field", id: `${id}:field`, hidden: !isShown(field) },
      h("label", { for: id }, key, required && h("small", {}, " required")),
      control,
      h("small", { id: `${id}:help` }, help),
      h("p", { id: `${id}:errors`, class: "bad" }, errors.join(" ")),
    );
  }

  function form() {
    const chosen = config.get(CLASS) ?? "";
    const option = (/** @type {string} */ plugin) => {
      const type = plugins.find((known) => known.class === plugin)?.type;
      return h(
        "option",
        { value: plugin, selected: plugin === chosen },
        type ? `${plugin} (${type})` : plugin || "Choose one",
      );
    };
    const choose = (/** @type {any} */ event) => (set(CLASS, event.target.value), validate());
    const find = (/** @type {any} */ event) => ((search = event.target.value.trim()), shell.draw());
    const groups = [...Map.groupBy(fields(), (field) => field.definition.group)];
    return [
      h(
        "fieldset",
        { id: "choice" },
        h(
          "div",
          { class: "field" },
          h("label", { for: "class" }, CLASS),
          h(
            "select",
            { id: "class", onchange: choose, disabled: !shell.isAdmin },
            [...new Set(["", ...plugins.map((plugin) => plugin.class), chosen])].map(option),
          ),
        ),
        h(
          "div",
          { class: "field", hidden: !chosen },
          h("label", { for: "search" }, "More options"),
          h("input", {
            id: "search",
            type: "search",
            value: search,
            oninput: find,
            placeholder: "Search, type a whole key, or * for all",
          }),
        ),
      ),
      groups.map(([group, own]) =>
        h(
          "fieldset",
          { id: `group:${encodeURIComponent(group)}`, hidden: !own.some(isShown) },
          h("legend", {}, group),
          own.map(input),
        ),
      ),
    ];
  }

  function verdict() {
    const errors = (report?.configs ?? []).flatMap(({ definition, value }) =>
      value.errors.map((error) => [definition.name, error]),
    );
    const [missing, wrong] = [true, false].map((wanted) =>
      errors.filter(([, error]) => error.startsWith("missing.") === wanted),
    );
    const line = (/** @type {string} */ tone, /** @type {string} */ key, /** @type {string} */ text) =>
      h("p", { class: tone }, h("b", {}, key), ": ", text);
    if (problem) return h("p", { class: "bad" }, problem);
    if (pending || !report)
      return h("p", { class: "muted" }, pending ? "Checking…" : "Choose a class, or paste a config as JSON.");
    return [
      errors.length === 0 &&
        (report.obstacles
          ? h("p", { class: "bad" }, "It can be stored, but a new connector would stop:")
          : h("p", { class: "good" }, "It is valid, and its servers answer.")),
      (report.obstacles ?? []).map(({ key, message }) => line("bad", key, message)),
      missing.length > 0 && line("muted", "Still needed", missing.map(([key]) => key).join(", ")),
      wrong.map(([key, error]) => line("bad", key, error)),
      (report.warnings ?? []).map(({ key, message }) => line("warn", key, message)),
    ];
  }

  return {
    async refresh() {
      if (plugins) return;
      if (name) config = new Map(Object.entries(await get("connectors", name, "config")));
      plugins = await get("connector-plugins");
      validate();
    },
    view() {
      const type = (/** @type {any} */ event) => (json = event.target.value);
      const text = () =>
        h(
          "textarea",
          { "aria-label": "The config in JSON", spellcheck: "false", oninput: type, onchange: takeJson },
          json,
        );
      const submit = h(
        "button",
        { type: "button", class: "primary", onclick: () => shell.act(save) },
        name ? "Save" : "Create",
      );
      return [
        h(
          "div",
          { class: "bar" },
          h("h1", {}, name ? `Config of ${name}` : "New connector"),
          h(
            "button",
            { type: "button", class: "push", onclick: switchView },
            json === null ? "Show as JSON" : "Show as a form",
          ),
          h("a", { class: "button", href: name ? pageOf(name) : "#/" }, "Back"),
        ),
        h(
          "div",
          { class: "editor" },
          h("div", {}, json === null ? form() : text()),
          shell.isAdmin && card("verdict", "Validation", submit, h("div", { role: "status" }, verdict())),
        ),
      ];
    },
  };
}
