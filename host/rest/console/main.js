// @ts-check
// Chooses the page by the address, keeps it fresh, and asks for a login when the worker does.

import { Refusal, get, login } from "./api.js";
import { connector } from "./connector.js";
import { h, render } from "./dom.js";
import { editor } from "./editor.js";
import { overview } from "./overview.js";

/** @typedef {{refresh: () => Promise<void>, view: () => import("./dom.js").Child}} Page */
/** @typedef {{isAdmin: boolean, workers: string[], draw: () => void, act: (action: () => unknown) => Promise<void>}} Shell */

const REFRESH_MS = 2000;
const [main, trouble, session] = ["page", "trouble", "session"].map(
  (id) => /** @type {HTMLElement} */ (document.getElementById(id)),
);

/** @type {Page} */
let page;
let [isLoaded, needsLogin, timer, thisWorker] = [false, false, 0, ""];
/** A refused action's message stays until the next action or page. */
let [refreshTrouble, actionTrouble] = ["", ""];

/** @type {Shell} */
const shell = {
  isAdmin: false,
  workers: [],
  draw() {
    render(main, needsLogin ? loginForm() : isLoaded && page.view());
    render(trouble, actionTrouble || refreshTrouble || false);
    const leave = h("button", { type: "button", onclick: () => (login.clear(), open()) }, "Log out");
    render(session, !needsLogin && [thisWorker, isLoaded && !shell.isAdmin && ", read only", login.isSet() && leave]);
  },
  async act(action) {
    actionTrouble = "";
    try {
      await action();
    } catch (error) {
      actionTrouble = /** @type {Error} */ (error).message;
      scrollTo(0, 0);
    }
    await refresh();
  },
};

async function refresh() {
  const own = page;
  try {
    const { workers, this_worker: id, role } = await get("workers");
    [shell.workers, shell.isAdmin, thisWorker] = [workers, role === "admin", id];
    await own.refresh();
    if (own !== page) return;
    [isLoaded, needsLogin, refreshTrouble] = [true, false, ""];
  } catch (error) {
    if (own !== page) return;
    needsLogin = error instanceof Refusal && error.status === 401;
    refreshTrouble = !needsLogin
      ? /** @type {Error} */ (error).message
      : login.isSet()
        ? "The worker does not know that login."
        : "";
  }
  shell.draw();
  clearTimeout(timer);
  if (!needsLogin) timer = setTimeout(refresh, REFRESH_MS);
}

function loginForm() {
  const submit = (/** @type {any} */ event) => {
    event.preventDefault();
    login.set(event.target.user.value.trim(), event.target.secret.value.trim());
    refresh();
  };
  const field = (
    /** @type {string} */ id,
    /** @type {string} */ label,
    /** @type {import("./dom.js").Attributes} */ more,
  ) => h("div", { class: "field" }, h("label", { for: id }, label), h("input", { id, ...more }));
  return h(
    "section",
    { class: "login", id: "login" },
    h(
      "form",
      { onsubmit: submit },
      h("h1", {}, "Log in"),
      field("user", "User", { autocomplete: "username", placeholder: "Empty for a token" }),
      field("secret", "Password or token", { type: "password", autocomplete: "current-password" }),
      h("button", { class: "primary" }, "Log in"),
    ),
  );
}

function open() {
  const [, route, encoded = ""] = location.hash.split("/");
  const name = new URLSearchParams(`name=${encoded}`).get("name") ?? "";
  if (route === "connector") page = connector(shell, name);
  else if (route === "edit" || route === "new") page = editor(shell, name || undefined);
  else page = overview(shell);
  document.title = name ? `${name} · Tidewire` : "Tidewire";
  [isLoaded, actionTrouble, refreshTrouble] = [false, "", ""];
  shell.draw();
  main.focus({ preventScroll: true });
  refresh();
}

addEventListener("hashchange", open);
open();
