// Has the browser save a text as a file.
import { h } from "../dom.js";

export function save(filename, content, type) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  h("a", { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60e3);
}
