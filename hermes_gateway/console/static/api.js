// Talking to the console's server.

export function takeToken() {
  const token = location.hash.match(/^#token=([\w-]+)$/)?.[1];
  if (!token) return;
  sessionStorage.token = token;
  history.replaceState(null, "", "#health");
}

async function request(path, options) {
  const headers = { Authorization: `Bearer ${sessionStorage.token ?? ""}` };
  const response = await fetch(`api/${path}`, { headers, ...options }).catch(() => {
    throw new Error("The console has stopped. Run `hermes dashboard` and open its new link.");
  });
  if (!response.ok) throw new Error((await response.json().catch(() => ({}))).error ?? response.statusText);
  return response;
}

export const get = async (page, query = {}) => (await request(`${page}?${new URLSearchParams(query)}`)).json();
export const say = (text) => request("say", { method: "POST", body: JSON.stringify({ text }) });
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function complain(error) {
  const trouble = document.getElementById("trouble");
  trouble.hidden = !error;
  if (error && trouble.textContent !== error.message) trouble.textContent = error.message;
}

// Draws a page's data now, and whenever it has changed, until the page is left.
export async function watch(signal, page, query, draw) {
  for (let drawn; !signal.aborted; await pause(1500)) {
    if (drawn && (document.hidden || !getSelection().isCollapsed)) continue;
    try {
      const data = await get(page, query);
      if (signal.aborted) return;
      complain(null);
      // With the minute, so that "3 min ago" moves on.
      const version = JSON.stringify([data, new Date().getMinutes()]);
      if (version !== drawn) draw(data);
      drawn = version;
    } catch (error) {
      if (!signal.aborted) complain(error);
    }
  }
}

// Sends `items` events, and `link` events that say whether it is connected.
export const live = new EventTarget();

export async function stream() {
  const tell = (name, detail) => live.dispatchEvent(new CustomEvent(name, { detail }));
  for (; ; await pause(1000)) {
    try {
      const reader = (await request("stream")).body.pipeThrough(new TextDecoderStream()).getReader();
      tell("link", "live");
      for (let rest = "", piece; !(piece = await reader.read()).done; ) {
        const lines = (rest + piece.value).split("\n");
        rest = lines.pop();
        tell("items", lines.flatMap((line) => JSON.parse(line)));
      }
    } catch {
      // The page's own request says why.
    }
    tell("link", "offline");
  }
}
