// Building blocks. Text enters the page only as text nodes, so markup in it stays inert.

export function h(spec, attributes, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  if (attributes?.constructor !== Object) [children, attributes] = [[attributes, ...children], {}];
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(9).filter((child) => child === 0 || child);

// Replaces what a box holds, keeping the focus, what was unfolded and how far it was scrolled, by `data-key`.
export function redraw(box, ...children) {
  const keyed = () => [...box.querySelectorAll("[data-key]")];
  const states = new Map(keyed().map(({ dataset, open, scrollLeft }) => [dataset.key, { open, scrollLeft }]));
  const focused = document.activeElement?.closest("[data-key]")?.dataset.key;
  box.replaceChildren(...present(children));
  for (const it of keyed()) {
    Object.assign(it, states.get(it.dataset.key));
    if (it.dataset.key === focused) (it.querySelector("summary") ?? it).focus({ preventScroll: true });
  }
}

const TONES = {
  good: ["ok", "loaded", "answered", "scheduled", "live"],
  bad: ["error", "timeout", "broken", "failed", "down", "conflict", "offline", "invalid"],
  quiet: ["disabled", "paused", "completed", "idle"],
};
export const tone = (state) => Object.keys(TONES).find((it) => TONES[it].includes(state)) ?? "warn";
export const pill = (state) => h(`span.pill.${tone(state)}`, state);

export const count = (number) => number.toLocaleString("en");
export const clock = (at) => new Date(at * 1000).toLocaleTimeString("en-GB");
export const moment = (at) => new Date(at).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });

export function duration(ms) {
  if (ms == null) return "–";
  return ms >= 1000 ? `${(ms / 1000).toFixed(1)}\u00a0s` : `${ms.toFixed(ms >= 100 ? 0 : ms >= 1 ? 1 : 2)}\u00a0ms`;
}

export function age(at) {
  const seconds = Date.now() / 1000 - at;
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= size) ?? [];
  return size ? `${Math.floor(seconds / size)} ${unit}` : "under a minute";
}

export const ago = (at) => (!at ? "never" : Date.now() / 1000 - at < 60 ? "just now" : `${age(at)} ago`);
export const card = (title, ...children) => h("section.card", h("h2", title), children);
export const empty = (text) => h("p.empty", text);
export const figure = (label, value, bad) => h(".figure", h(bad ? "b.alarm" : "b", value), h("span", label));

// A heading that begins with > stands over figures.
export function table(headings, rows) {
  const cell = (tag) => (value, at) => h(headings[at][0] === ">" ? `${tag}.number` : tag, value);
  const head = h("thead", h("tr", headings.map((it) => it.replace(">", "")).map(cell("th"))));
  return h(".scroll", { "data-key": headings[0], tabindex: 0 }, h("table", head, h("tbody", rows.map((row) => h("tr", row.map(cell("td")))))));
}

// Each column is `{ title, parts: { className: value } }`.
export function columns(label, data, ticks = []) {
  const sum = (column) => Object.values(column.parts).reduce((a, b) => a + b, 0);
  const most = Math.max(1, ...data.map(sum));
  const bar = ([name, value]) => value > 0 && h(`i.${name}`, { style: { height: `${(100 * value) / most}%` } });
  const bars = data.map((it) => h("span", { title: it.title }, Object.entries(it.parts).map(bar)));
  return h(".plot", { role: "img", "aria-label": label }, h(".bars", bars), h(".ticks", ticks.map((it) => h("span", it))));
}
