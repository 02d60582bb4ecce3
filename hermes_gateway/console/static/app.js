import { complain, live, stream, takeToken } from "./api.js";
import { chat, events } from "./live.js";
import { health, hooks, turns, usage } from "./pages.js";
import { h, tone } from "./parts.js";

const PAGES = { health, hooks, events, turns, usage, chat };
const root = document.documentElement;
let leaving;

function route() {
  takeToken();
  const [asked, detail] = location.hash.slice(1).split("/");
  const name = Object.hasOwn(PAGES, asked) ? asked : "health";
  leaving?.abort();
  leaving = new AbortController();
  complain(null);
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
    if (link.ariaCurrent) document.title = `${link.textContent} · Hermes`;
  }
  const box = h(`.page.${name}`);
  document.querySelector("main").replaceChildren(h("h1.unseen", document.title), box);
  PAGES[name](box, leaving.signal, detail);
}

root.dataset.theme = localStorage.theme ?? "";
document.getElementById("theme").addEventListener("click", () => {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
});
live.addEventListener("link", ({ detail }) => {
  const link = document.getElementById("link");
  if (link.textContent !== detail) Object.assign(link, { textContent: detail, className: `pill ${tone(detail)}` });
});
addEventListener("hashchange", route);
route();
stream();
