// Strokes on a 16 by 16 grid.
import { svg } from "./dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5z";
const PATHS = {
  ask: "M2.5 4.5a2 2 0 0 1 2-2h7a2 2 0 0 1 2 2v5a2 2 0 0 1-2 2H7l-3 2.5v-2.6a2 2 0 0 1-1.5-1.9z",
  tasks: "M6 4h7.5M6 8h7.5M6 12h7.5M2.5 4H3M2.5 8H3M2.5 12H3",
  templates: "M3.5 2h6l3 3v9h-9zM9.5 2v3h3M6 8.5h4M6 11h4",
  schedules: `${RING}M8 4.75V8l2.25 1.5`,
  inbox: "M2 9l1.8-5.5h8.4L14 9v3.5H2zM2 9h3.5l1 1.5h3l1-1.5H14",
  catalog: "M2.5 2.5h4v4h-4zM9.5 2.5h4v4h-4zM2.5 9.5h4v4h-4zM9.5 9.5h4v4h-4z",
  mesh: "M1.5 8.5h3l2-5.5l3 10l2-4.5h3",
  theme: `${RING}M8 1.75v12.5M8 5.5l3-2.8M8 9.5l5.3-4.8M8 13.5l6.2-5.5`,
  leave: "M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3l-3 3",
  send: "M8 13V3M3.5 7.5L8 3l4.5 4.5",
  download: "M8 2.5v8M4.5 7L8 10.5L11.5 7M3 13.5h10",
  outside: "M5 11l6-6M6 5h5v5",
  open: "M6 4l4 4l-4 4",
  close: "M4.5 4.5l7 7M11.5 4.5l-7 7",
  undo: "M5.5 3L2.5 6l3 3M2.5 6h7a3.5 3.5 0 0 1 0 7H6",
  shield: "M8 1.75l5.25 2v4c0 3-2 5.3-5.25 6.5C4.75 13 2.75 10.75 2.75 7.75v-4z",
  idle: RING,
  busy: "M8 1.75A6.25 6.25 0 1 1 1.75 8",
  good: `${RING}M5.3 8.2l1.9 1.9l3.5-4`,
  bad: `${RING}M6 6l4 4M10 6l-4 4`,
  warn: `${RING}M8 4.8v3.7M8 11v.1`,
  hold: `${RING}M6.5 6v4M9.5 6v4`,
  off: `${RING}M5.5 8h5`,
};

export const icon = (name) =>
  svg("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true", "data-icon": name }, svg("path", { d: PATHS[name] }));
