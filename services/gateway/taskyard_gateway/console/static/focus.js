// Keeps a keyboard user's place when the control that has the focus is hidden or drawn again.

const isShown = (node) => node.isConnected && !node.closest("[hidden]");
const likeness = (node) => [node.tagName, node.ariaLabel ?? node.textContent, node.getAttribute("href")].join();

/** The focus goes to the control's new copy if there is just one, and else to the nearest part of the page round it. */
export function keepFocus(root) {
  let path = [];
  root.addEventListener("focusin", (event) => (path = event.composedPath().filter((node) => node instanceof Element)));
  // Whoever clicks on plain text gives up the focus.
  addEventListener("pointerdown", (event) => path[0]?.contains(event.target) || (path = []), true);
  new MutationObserver(() => {
    const [lost] = path;
    if (!lost || isShown(lost) || ![lost, document.body].includes(document.activeElement)) return;
    // A wrapper that has just been emptied takes no room, and so cannot take the focus.
    const around = path.find((node) => isShown(node) && node.checkVisibility());
    const wanted = likeness(lost);
    const copies = [...around.querySelectorAll(lost.tagName)].filter(
      (node) => isShown(node) && likeness(node) === wanted,
    );
    // Another card's button may look the same, and a key press must not land on it. So the parent must be the same.
    const heir = copies.length === 1 && (lost.href || copies[0].parentElement === path[1]) ? copies[0] : around;
    if (heir.tabIndex < 0) heir.tabIndex = -1;
    heir.focus({ preventScroll: true });
  }).observe(root, { subtree: true, childList: true, attributeFilter: ["hidden"] });
}
