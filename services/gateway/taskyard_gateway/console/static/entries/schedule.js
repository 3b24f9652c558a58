// A schedule's entry: its next runs, its last ones and its skips, and the buttons that pause, resume and run it.
import { request, segment } from "../api.js";
import { confirmation } from "../dialog.js";
import { fill, h, slot } from "../dom.js";
import { count, moment, relative, words } from "../format.js";
import { action, address, badge, chip, data, facts, notice, status, when } from "../parts.js";
import { starter } from "./starting.js";

const UNITS = Object.entries({ day: 86400, hour: 3600, minute: 60, second: 1 });

function timing({ cron, zone, every }) {
  if (cron) return [chip(cron), zone];
  const [unit, size] = UNITS.find(([, size]) => every % size === 0);
  return `Every ${every === size ? unit : count(every / size, unit)}`;
}

export function scheduleSummary(schedule) {
  const { name, paused, next, runs, isGone } = schedule;
  const marks = [
    isGone ? badge("off", "Removed") : paused && badge("hold", "Paused"),
    !isGone && next[0] && h("span.quiet", "Next ", when(next[0])),
    runs[0] && [h("span.quiet.last", "Last run"), status(runs[0].status)],
  ];
  return [h("b", name), h("span.quiet", timing(schedule)), h("span.marks", marks)];
}

export function scheduleDetail(me, reload) {
  const [about, next, runs, skips] = [h("div.about"), h("div"), h("div"), h("div")];
  const [problems, said] = [h("div"), h("span.quiet", { role: "status" })];
  const [showAbout, showNext, showRuns, showSkips] = [about, next, runs, skips].map((each) => slot(each));
  const [toggle, start] = [action("button.button", "", problems, pauseOrResume), starter()];
  const buttons = h("div.actions", action("button.button.primary", "Run now", problems, runNow), toggle, said);
  let schedule;

  const path = (verb) => `schedule/${segment(schedule.name)}/${verb}`;
  const owner = () => (schedule.owner === me.caller ? null : schedule.owner);
  const taskLink = (id, ...label) => h("a", { href: address("task", { id, owner: owner() }) }, label);

  async function pauseOrResume() {
    fill(said);
    const changed = await request(path(schedule.paused ? "resume" : "pause"), {
      method: "POST",
      query: { owner: owner() },
    });
    update(changed);
    fill(said, changed.paused ? "Paused. Its ticks are skipped." : "Resumed.");
    reload();
  }

  async function runNow() {
    async function work() {
      const { task_id: id } = await start(path("run"), { query: { owner: owner() } });
      fill(said, "Started ", taskLink(id, id), ".");
      reload();
    }
    const body = h("p", `It starts one run as ${schedule.owner}, and moves no tick.`);
    await confirmation({ title: `Run ${schedule.name} now?`, body, confirm: "Run it", work });
  }

  const tick = (at) => h("li", moment(at), h("span.quiet", relative(at)));
  const run = ({ task_id, at, status: name, manual }) =>
    h("li", h("span", taskLink(task_id, moment(at)), manual && h("span.quiet", " by hand")), status(name));

  function update(latest) {
    const { template, parameters, task, overlap, totals, paused, isGone } = (schedule = latest);
    fill(toggle, paused ? "Resume" : "Pause");
    buttons.hidden = !!isGone;
    showAbout([template, parameters, task, overlap, totals, isGone], () => [
      isGone && notice("off", "This schedule has been removed."),
      facts("facts", {
        Template:
          template && (owner() ? template : h("a", { href: address("templates", { name: template }) }, template)),
        Task: task && (task.text ?? `A plan of ${count(task.steps?.length ?? 0, "step")}`),
        "During another run": overlap === "allow" ? "It runs too" : "It is skipped",
        Ticks: Object.entries(totals).map(total).join(", ") || "None yet",
      }),
      task?.steps && folded("Steps", task.steps),
      Object.keys(parameters).length > 0 && folded("Parameters", parameters),
    ]);
    const ticks = schedule.next.map((at) => [at, relative(at)]);
    showNext(ticks, () => titled("Next runs", schedule.next.map(tick), paused ? "None while it is paused." : "None."));
    showRuns(schedule.runs, (each) => titled("Last runs", each.map(run), "None yet."));
    showSkips(schedule.skips, (each) => each.length > 0 && titled("Skips", each.map(skip)));
  }

  return { node: h("div.detail", buttons, problems, about, h("div.pair", next, runs), skips), update };
}

const total = ([outcome, n]) => `${n.toLocaleString("en")} ${outcome === "ran" ? "ran" : `skipped (${outcome})`}`;
const folded = (title, value) => h("details", h("summary.quiet", title), data(value));
const titled = (title, rows, none) => [h("h3", title), rows.length ? h("ul.times", rows) : h("p.quiet", none)];

function skip({ reason, message, at, until, count: ticks }) {
  const span = ticks > 1 ? `${count(ticks, "tick")}, from ${moment(at)} to ${moment(until)}` : moment(at);
  return h("li", h("span", span, h("p.quiet", message)), badge(reason === "refused" ? "bad" : "off", words(reason)));
}
