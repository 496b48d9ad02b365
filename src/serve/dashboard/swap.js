// Replaces one drawing of a page with the next, keeping focus, typing, open text and inner scrolling.

const STATEFUL = "a, button, input, select, summary, .scroll";

/**
 * The elements that can hold state, by what stays the same of them from one drawing to the next.
 * @param {Element} root
 */
function byIdentity(root) {
  /** @type {Map<string, HTMLElement>} */
  const found = new Map();
  for (const element of /** @type {NodeListOf<HTMLElement>} */ (root.querySelectorAll(STATEFUL))) {
    // A row is known by where it leads, since its place and its "5 min ago" change.
    const links = [...(element.closest("tr") ?? element).querySelectorAll("a")].map((link) => link.getAttribute("href"));
    let identity = element.id || JSON.stringify([element.closest("section")?.ariaLabel, links, element.tagName, element.textContent]);
    while (found.has(identity)) identity += "+";
    found.set(identity, element);
  }
  return found;
}

/**
 * Notes an element's state, and returns what gives it to its successor.
 * @param {HTMLElement} old
 */
function stateOf(old) {
  const { scrollLeft, scrollTop } = old;
  const hasFocus = old === document.activeElement;
  return (/** @type {HTMLElement} */ next) => {
    if (old.matches("details[open] > summary")) next.parentElement?.setAttribute("open", "");
    if (old instanceof HTMLInputElement && next instanceof HTMLInputElement && old.defaultValue === next.defaultValue) {
      next.value = old.value;
    }
    if (old instanceof HTMLInputElement && next instanceof HTMLInputElement && old.selectionStart !== null) {
      next.setSelectionRange(old.selectionStart, old.selectionEnd);
    }
    if (old instanceof HTMLSelectElement && next instanceof HTMLSelectElement && old.isEqualNode(next)) next.value = old.value;
    next.scrollTo(scrollLeft, scrollTop);
    if (hasFocus) next.focus({ preventScroll: true });
  };
}

/**
 * @param {HTMLElement} root
 * @param {Node[]} nodes Its new children. One that is the same as the old leaves the old in place.
 */
export function swap(root, nodes) {
  const states = [...byIdentity(root)].map(([identity, old]) => ({ identity, old, giveTo: stateOf(old) }));
  const [olds, top] = [[...root.childNodes], scrollY];
  const focused = states.findIndex(({ old }) => old === document.activeElement);
  nodes.forEach((node, at) => {
    if (!olds[at]) root.append(node);
    else if (!olds[at].isEqualNode(node)) olds[at].replaceWith(node);
  });
  for (const old of olds.slice(nodes.length)) old.remove();
  const successors = byIdentity(root);
  for (const { identity, old, giveTo } of states) {
    const next = successors.get(identity);
    if (next && next !== old) giveTo(next);
  }
  // The reader may have changed one, and then gone back before the page had followed.
  for (const select of root.querySelectorAll("select")) select.value = select.dataset.chosen ?? select.value;
  // If what had the focus is gone, the nearest thing before it gets it.
  if (focused >= 0 && document.activeElement === document.body) {
    const nearest = states.slice(0, focused).findLast(({ identity }) => successors.has(identity));
    (successors.get(nearest?.identity ?? "") ?? root).focus({ preventScroll: true });
  }
  scrollTo(scrollX, top);
}
