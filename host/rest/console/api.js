// @ts-check
// Requests to the worker. A login lasts as long as the tab.

export class Refusal extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const login = {
  isSet: () => sessionStorage.getItem("authorization") !== null,
  clear: () => sessionStorage.removeItem("authorization"),
  /** With no user, the secret is a token. @type {(user: string, secret: string) => void} */
  set(user, secret) {
    const basic = btoa(String.fromCodePoint(...new TextEncoder().encode(`${user}:${secret}`)));
    sessionStorage.setItem("authorization", user ? `Basic ${basic}` : `Bearer ${encodeURI(secret)}`);
  },
};

/** @type {(method: string, segments: string[], body?: unknown, query?: string) => Promise<any>} */
export async function call(method, segments, body, query = "") {
  const headers = new Headers({ "Content-Type": "application/json", "X-Requested-With": "tidewire-console" });
  const authorization = sessionStorage.getItem("authorization");
  if (authorization) headers.set("Authorization", authorization);
  const url = `../${segments.map(encodeURIComponent).join("/")}${query}`;
  const response = await fetch(url, { method, headers, body: JSON.stringify(body) }).catch(() => {
    throw new Refusal(0, "The worker does not answer, so what is shown may be out of date.");
  });
  const answer = await response.json().catch(() => null);
  if (!response.ok) throw new Refusal(response.status, answer?.message ?? `HTTP ${response.status}`);
  return answer;
}

/** @type {(...segments: string[]) => Promise<any>} */
export const get = (...segments) => call("GET", segments);
