// Asks for a key or a token.
import { fill, h } from "../dom.js";
import { failure } from "../parts.js";

export function signIn(brand, refused) {
  // A header can carry nothing else.
  const rules = { required: true, pattern: "\\s*[!-~]+\\s*", title: "A key has no spaces or accents." };
  const key = h("input", { id: "key", type: "password", autocomplete: "current-password", ...rules });
  return new Promise((resolve) => {
    function submit(event) {
      event.preventDefault();
      resolve(key.value.trim());
    }
    const form = h(
      "form.card",
      { onsubmit: submit },
      h("h1", "Sign in"),
      h("label", { for: "key" }, "API key or bearer token"),
      key,
      refused && failure(refused),
      h("button.button.primary", "Sign in"),
      h("p.quiet", "Or open the link that taskyard up printed. The login is kept in this tab until you close it."),
    );
    fill(document.body, h("main.gate", brand, form));
    key.focus();
  });
}
