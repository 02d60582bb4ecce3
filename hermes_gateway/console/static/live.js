// The pages that follow the stream.

import { complain, get, live, say } from "./api.js";
import { clock, duration, h, pill } from "./parts.js";

const MAX_ROWS = 500;
let catalog;
const knowCatalog = async () => (catalog ??= await get("catalog"));

function row(item) {
  const time = h("time", clock(item.at));
  if (item.type === "missed") return h("li.call", time, `${item.count} lines were left out, because this page fell behind.`);
  if (item.type === "call") {
    const outcome = [h("span.faint", ` ${item.event} · ${duration(item.ms)} `), item.result !== "ok" && pill(item.result)];
    return h("li.call", time, h("span", h("i.dot.hook"), item.hook, outcome, item.error && h("span.alarm", ` ${item.error}`)));
  }
  const told = (catalog?.telling ?? []).map((key) => item.payload[key]).filter((value) => value && value.length !== 0);
  const gist = told.map((value) => (typeof value === "string" ? value : JSON.stringify(value))).join(" · ");
  const details = h("details", h("summary", time, h("code", item.event), h("span.clip.faint", gist)));
  const unfold = () =>
    details.append(h("pre", JSON.stringify(item.payload, null, 2)), item.turn && h("a", { href: `#turns/${item.turn}` }, "Show this turn"));
  details.addEventListener("toggle", unfold, { once: true });
  return h("li", details);
}

function trim(list, oldest) {
  while (list.children.length > MAX_ROWS) list[oldest].remove();
}

function append(list, rows) {
  const isAtEnd = list.scrollHeight - list.scrollTop - list.clientHeight < 40;
  list.append(...rows);
  trim(list, "firstChild");
  if (isAtEnd) list.scrollTop = list.scrollHeight;
}

function fits(glob, name) {
  const source = glob.replace(/[.+^${}()|\\[\]]/g, "\\$&").replace(/\*+/g, ".*").replaceAll("?", ".");
  return new RegExp(`^${source}$`).test(name);
}

export function events(box, signal) {
  const pattern = h("input", { type: "search", list: "names", placeholder: "Event, or a glob such as agent:*", "aria-label": "Event" });
  const words = h("input", { type: "search", placeholder: "Text, hook, platform or chat", "aria-label": "Text" });
  const [withCalls, paused] = [h("input", { type: "checkbox", checked: true }), h("input", { type: "checkbox" })];
  const names = h("datalist", { id: "names" });
  const list = h("ol.feed", { "aria-label": "Events", "data-empty": "No event fits yet." });
  const older = h("button", { type: "button", hidden: true }, "Older");
  const filters = h(".filters", pattern, words, h("label", withCalls, "Handler calls"), h("label", paused, "Pause"));
  box.append(filters, names, h("section.card", list), older);

  let [items, before, asked] = [[], 0, 0];
  const glob = () => pattern.value.trim().replace(/^[^*?]*$/, (plain) => (catalog?.events.includes(plain) ? plain : `*${plain}*`));
  const rows = (some) =>
    some
      .filter((it) => withCalls.checked || it.type !== "call")
      .filter((it) => JSON.stringify(it).toLowerCase().includes(words.value.trim().toLowerCase()))
      .map(row);
  const draw = () => list.replaceChildren(...rows(items));

  async function load(from) {
    const mine = ++asked;
    try {
      await knowCatalog();
      const page = await get("events", { pattern: glob(), before: from });
      if (mine !== asked) return;
      items = [...(from ? items : []), ...page.events].slice(-MAX_ROWS);
      older.hidden = !(before = page.older);
      if (!names.children.length) names.append(...catalog.events.map((value) => h("option", { value })));
      draw();
    } catch (error) {
      complain(error);
    }
  }

  function arrive({ detail }) {
    if (paused.checked) return;
    const fresh = detail.filter((it) => it.type === "missed" || (it.event && fits(glob(), it.event))).slice(-MAX_ROWS).reverse();
    items = [...fresh, ...items].slice(0, MAX_ROWS);
    list.prepend(...rows(fresh));
    trim(list, "lastChild");
  }

  pattern.addEventListener("input", () => load(0));
  paused.addEventListener("change", () => paused.checked || load(0));
  words.addEventListener("input", draw);
  withCalls.addEventListener("change", draw);
  older.addEventListener("click", () => {
    paused.checked = true;
    load(before);
  });
  live.addEventListener("items", arrive, { signal });
  load(0);
}

// These outlast the page, so that a conversation goes on while another page is looked at.
const messages = h(".messages", { role: "log", "aria-label": "Conversation", tabindex: 0, "data-empty": "Write to the agent as its owner, on the fake platform." });
const caused = h("ol.feed", { "aria-label": "Events", "data-empty": "The events that your messages cause appear here." });

async function send(text) {
  const bubble = h("p.bubble.mine", text);
  append(messages, [bubble]);
  messages.scrollTop = messages.scrollHeight;
  try {
    await say(text);
    complain(null);
  } catch (error) {
    bubble.append(" ", pill("failed"));
    complain(error);
  }
}

function reply({ text = "", upload, buttons = [] }) {
  const press = (it) => h("button", { type: "button", onclick: () => send(it.command) }, it.label);
  const pieces = text.split(/\n*^```\w*\n([^]*?)\n```$\n*/m).map((piece, at) => (at % 2 ? h("pre", piece) : piece));
  return h(".bubble", pieces, upload && h("code", upload.path), buttons.length > 0 && h("span.choices", buttons.map(press)));
}

live.addEventListener("items", ({ detail }) => {
  append(messages, detail.filter((it) => it.type === "reply").map(reply));
  append(caused, detail.filter((it) => it.platform === "fake" || it.type === "missed").slice(-MAX_ROWS).map(row));
});

export function chat(box) {
  const input = h("input", { "aria-label": "Message", placeholder: "Message, or /help", autocomplete: "off" });
  const submit = (event) => {
    event.preventDefault();
    if (input.value.trim()) send(input.value);
    input.value = "";
  };
  box.append(
    h("section.card", h("h2", "Chat"), messages, h("form", { onsubmit: submit }, input, h("button.primary", "Send"))),
    h("section.card", h("h2", "What it causes"), caused),
  );
  for (const list of [messages, caused]) list.scrollTop = list.scrollHeight;
  input.focus();
  knowCatalog().catch(complain);
}
