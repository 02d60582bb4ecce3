// The pages that show a state, and ask for it again every moment.

import { watch } from "./api.js";
import { age, ago, card, clock, columns, count, duration, empty, figure, h, moment, pill, redraw, table } from "./parts.js";

export function health(box, signal) {
  const direction = (it) => [pill(it.state === "starting" && !it.last_error ? "idle" : it.state), h("span.faint", ` ${ago(it.last_success)}`)];
  watch(signal, "health", {}, (now) => {
    const platforms = Object.entries(now.platforms).map(([name, { receiving, sending }]) => [
      h("b", name),
      direction(receiving),
      direction(sending),
      receiving.last_error || sending.last_error || "–",
    ]);
    redraw(
      box,
      now.problems.map((text) => h("p.callout", text)),
      !now.problems.length && h("p.callout.fine", now.ready ? "All is well." : "Starting or stopping."),
      h(
        ".tiles",
        figure("turns running", now.turns_running),
        figure("in the inbox", now.inbox.waiting),
        figure("in the outbox", now.outbox.waiting),
        figure("parked", now.inbox.parked + now.outbox.parked, now.inbox.parked + now.outbox.parked),
        figure("extensions", now.extensions.length),
        figure("memory", `${Math.round(now.memory_bytes / 2 ** 20)} MB`),
      ),
      card("Platforms", table(["Platform", "Receiving", "Sending", "Error"], platforms)),
      h("p.faint", `hermes-gateway ${now.version}, process ${now.pid}, up for ${age(now.started_at)}`),
    );
  });
}

export function hooks(box, signal) {
  watch(signal, "hooks", {}, (all) => redraw(box, h("p.faint", "The last 24 hours."), all.map(extension)));
}

function extension(it) {
  const failure = it.last_failure;
  const provides = Object.entries(it.provides).flatMap(([sort, names]) => names.map((name) => `${sort}: ${name}`));
  const behind = it.durable && `${count(it.durable.lag)} events behind, ${it.durable.dead_letters} set aside`;
  return h(
    "section.card.extension",
    h(
      ".about",
      h("h2", it.name, " ", pill(it.state)),
      h("p.faint", { title: it.path }, [it.kind, it.description, behind].filter(Boolean).join(" · ")),
      h(".chips", [...it.events, ...provides].map((name) => h("code", name))),
    ),
    h(
      ".figures",
      figure("calls", count(it.calls)),
      figure("errors", count(it.errors), it.errors),
      figure("timeouts", count(it.timeouts), it.timeouts),
      figure("p50", duration(it.p50_ms)),
      figure("p99", duration(it.p99_ms)),
      figure("last fired", ago(it.last_fired)),
    ),
    h(".plots", latencies(it), activity(it)),
    it.problems.map((text) => h(it.state === "disabled" ? "p.wide.faint" : "p.wide.callout", text)),
    failure &&
      h(
        "details.wide",
        { "data-key": `${it.kind}:${it.id}`, open: Date.now() / 1000 - failure.at < 600 },
        h("summary", `Last failure: ${failure.event}, ${ago(failure.at)}`),
        h("pre", failure.traceback),
      ),
  );
}

// Four bars to each factor of ten, from 10 µs to 10 s.
function latencies({ histogram }) {
  const counts = Array(24).fill(0);
  for (const [ms, calls] of histogram) counts[Math.max(0, Math.min(23, Math.floor(4 * (Math.log10(ms) + 2))))] += calls;
  const bars = counts.map((calls, at) => ({ title: `${calls} calls near ${duration(10 ** ((at + 0.5) / 4 - 2))}`, parts: { hook: calls } }));
  return columns("Latency", bars, ["10 µs", "10 ms", "10 s"]);
}

function activity({ hours }) {
  const now = Math.floor(Date.now() / 3.6e6);
  const bars = Array.from({ length: 24 }, (_, at) => {
    const start = (now - 23 + at) * 3600;
    const [, calls, failed] = hours.find(([hour]) => hour === start) ?? [start, 0, 0];
    return { title: `${clock(start).slice(0, 5)}: ${calls} calls, ${failed} failed`, parts: { model: calls - failed, error: failed } };
  });
  return columns("Calls by the hour", bars, ["24 h ago", "now"]);
}

export function turns(box, signal, chosen = "") {
  const [list, detail] = [h("section.card.list"), h("section.card")];
  box.append(list, detail);
  let leaving, shown;
  const show = (turn) => {
    if (turn === shown) return;
    shown = turn;
    leaving?.abort();
    leaving = new AbortController();
    watch(AbortSignal.any([signal, leaving.signal]), "trace", { turn }, (trace) => redraw(detail, waterfall(trace)));
    for (const link of list.querySelectorAll("a")) link.ariaCurrent = link.dataset.key === turn ? "true" : null;
  };
  const choose = (event, turn) => {
    event.preventDefault();
    history.replaceState(null, "", `#turns/${(chosen = turn)}`);
    show(turn);
    detail.scrollIntoView({ block: "nearest" });
  };
  const row = (it) =>
    h(
      "a",
      { href: `#turns/${it.turn}`, "data-key": it.turn, "aria-current": it.turn === shown && "true", onclick: (event) => choose(event, it.turn) },
      h("span.clip", it.message || it.turn),
      h("span.faint", `${clock(it.started_at)} · ${it.platform} · ${duration(it.duration_ms)} `, it.outcome !== "answered" && pill(it.outcome)),
    );
  watch(signal, "turns", {}, (all) => {
    redraw(list, h("h2", "Latest turns"), all.map(row));
    if (chosen || all.length) show(chosen || all[0].turn);
    else redraw(detail, empty("No turn has finished yet. Say something under Chat."));
  });
}

function waterfall(turn) {
  const share = (ms) => `${(100 * ms) / (turn.total_ms || 1)}%`;
  const tokens = turn.model && `${turn.model}, ${count(turn.prompt_tokens)} tokens in, ${count(turn.output_tokens)} out`;
  const row = (span) =>
    h(
      "li",
      h("span.clip", { title: span.detail }, h(`i.dot.${span.kind}`), span.name, " ", span.result !== "ok" && pill(span.result), h("span.faint", ` ${span.detail}`)),
      h("span.track", h(`i.${span.kind}`, { style: { left: share(span.start_ms), width: share(span.ms) } })),
      h("span.number", span.kind === "event" ? "" : duration(span.ms)),
    );
  return [
    h("h2", h("span.clip", turn.message || "Turn"), pill(turn.outcome)),
    h("p.faint", [turn.turn, moment(turn.started_at * 1000), duration(turn.total_ms), tokens].filter(Boolean).join(" · ")),
    h("ol.waterfall", turn.spans.map(row)),
    legend({ hook: "hook", model: "model call", tool: "tool", child: "child", delivery: "delivery" }),
  ];
}

const legend = (names) => h("p.legend", Object.entries(names).map(([kind, name]) => h("span", h(`i.dot.${kind}`), name)));

export function usage(box, signal) {
  const when = (time) => (time ? moment(time) : "–");
  watch(signal, "usage", {}, ({ days, accounts, jobs }) => {
    const total = (key) => count(days.reduce((sum, day) => sum + day[key], 0));
    const bars = days.map((it) => ({ title: `${it.day}: ${count(it.input)} in, ${count(it.output)} out`, parts: { model: it.input, tool: it.output } }));
    const spenders = accounts.map((it) => [it.account, count(it.calls), count(it.input), count(it.output)]);
    const planned = jobs.map((it) => [
      h("b", it.name || it.id),
      it.schedule,
      pill(it.state),
      when(it.next_run_at),
      [when(it.last_run_at), " ", it.last_status && pill(it.last_status), [it.last_error, it.last_delivery_error].map((text) => text && h("p.alarm", text))],
    ]);
    redraw(
      box,
      h(".tiles", figure("model calls", total("calls")), figure("tokens in", total("input")), figure("tokens out", total("output"))),
      card(`Tokens in ${days.length} days`, columns("Tokens by day", bars, [days[0].day, "today"]), legend({ model: "in", tool: "out" })),
      card("By person", spenders.length ? table(["Account", ">Calls", ">In", ">Out"], spenders) : empty("No tokens were used.")),
      card("Jobs", planned.length ? table(["Job", "Schedule", "State", "Next run", "Last run"], planned) : empty("No jobs. `hermes cron create` adds one.")),
    );
  });
}
