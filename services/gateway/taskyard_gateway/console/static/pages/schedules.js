// The caller's schedules, and for an operator, everyone's.
import { request } from "../api.js";
import { entryPage } from "../entries/list.js";
import { scheduleDetail, scheduleSummary } from "../entries/schedule.js";

export function schedules(visit) {
  const { me, signal } = visit;
  const isOwn = ({ owner }) => owner === me.caller;

  async function load() {
    const { schedules } = await request("schedule", { query: { owner: me.operator && "*" }, signal });
    return schedules.sort((one, other) => isOwn(other) - isOwn(one));
  }

  return entryPage("schedules", visit, {
    title: "Schedules",
    lead: "Tasks that start at set times. Times are shown in your time zone.",
    noun: "schedule",
    none: ["No schedules yet", 'Set one with: taskyard schedule set NAME --every 1h "TASK"'],
    seconds: 5,
    load,
    keyOf: ({ owner, name }) => JSON.stringify([owner, name]),
    nameOf: ({ name }) => name,
    groupOf: (schedule) => (isOwn(schedule) ? "Yours" : `Of ${schedule.owner}`),
    textOf: ({ name, owner, template, task, paused }) =>
      [name, owner, template, task?.text, paused ? "paused" : ""].join(" "),
    summary: scheduleSummary,
    detail: (reload) => scheduleDetail(me, reload),
  });
}
