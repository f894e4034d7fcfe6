// @ts-check
// One figure over the last minutes.

import { h } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [540, 170, 60, 10, 24];

/** The least of 1, 2 and 5 times a power of ten that holds it. @type {(value: number) => number} */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 5].find((step) => step * power >= value) ?? 10);
}

/**
 * `least` keeps a small figure from filling the chart.
 * @type {(title: string, points: [number, number | null][], spell: (value: number) => string, least: number) => Element}
 */
export function chart(title, points, spell, least) {
  const known = /** @type {[number, number][]} */ (points.filter(([, value]) => value !== null));
  if (known.length < 2) return h("p", { class: "muted" }, "Nothing to show yet.");
  const end = points[points.length - 1][0];
  const minutes = [2, 4, 10].find((span) => end - known[0][0] <= span * 60_000) ?? 10;
  const peak = Math.max(...known.map(([, value]) => value));
  const top = ceiling(Math.max(peak, least));
  const x = (/** @type {number} */ time) =>
    Math.max(LEFT, WIDTH - ((end - time) / (minutes * 60_000)) * (WIDTH - LEFT));
  const y = (/** @type {number} */ value) => HEIGHT - BOTTOM - (value / top) * (HEIGHT - BOTTOM - TOP);
  const curve = `M${known.map(([time, value]) => `${x(time).toFixed(1)} ${y(value).toFixed(1)}`).join("L")}`;
  const level = (/** @type {number} */ value) => [
    h("line", { class: "grid", x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    h("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, value ? spell(value) : "0"),
  ];
  return h(
    "svg",
    {
      class: "chart",
      viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
      role: "img",
      "aria-label": `${title}: at most ${spell(peak)}`,
    },
    [0, top / 2, top].map(level),
    h("path", { class: "area", d: `${curve}V${y(0)}H${x(known[0][0])}Z` }),
    h("path", { class: "curve", d: curve }),
    h("text", { x: LEFT, y: HEIGHT - 4 }, `${minutes} min ago`),
    h("text", { x: WIDTH, y: HEIGHT - 4, "text-anchor": "end" }, "now"),
  );
}
