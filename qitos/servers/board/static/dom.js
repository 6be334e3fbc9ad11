// Building elements. Whatever is not already a node becomes a text node, never markup.

const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));
const present = (children) => children.flat(Infinity).filter((one) => one != null && one !== false);
const asNode = (child) => (child instanceof Node ? child : document.createTextNode(asText(child)));

function build(create, description, children) {
  const [tag, ...classes] = description.split(".");
  const element = create(tag || "div");
  if (classes.length) element.setAttribute("class", classes.join(" "));
  element.append(...present(children).map(asNode));
  return element;
}

/** `h("a.link", child, ...)`. Attributes go through `set`, so that no data can pass for them. */
const h = (description, ...children) => build((tag) => document.createElement(tag), description, children);

const svg = (description, attributes, ...children) =>
  set(
    build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), description, children),
    attributes,
  );

function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  return element;
}

function fill(slot, ...children) {
  slot.replaceChildren(...present(children).map(asNode));
  return slot;
}

const keyed = (within, key) => [...within.querySelectorAll(`[data-key="${CSS.escape(key)}"]`)];

let pointerIsDown = false;
// A menu that opens on a press swallows the release, so later events tell too.
for (const name of ["pointerdown", "pointerup", "pointermove", "pointercancel", "change", "blur"]) {
  addEventListener(name, (event) => (pointerIsDown = event.buttons > 0));
}

/** Counts the times that the user has asked to see something else. */
let requests = 0;

/** Fill `slot` anew if `basis` has changed. What was not asked for spoils no click or selection. */
function redraw(slot, basis, draw) {
  const stamp = JSON.stringify(basis);
  const selection = getSelection();
  const selecting = !selection.isCollapsed && slot.contains(selection.anchorNode);
  const wasAskedFor = slot.request !== requests;
  slot.request = requests;
  if (slot.stamp === stamp || (!wasAskedFor && (pointerIsDown || selecting))) return;
  const focused = slot.contains(document.activeElement) && document.activeElement.dataset.key;
  const opened = [...slot.querySelectorAll("details")].map((one) => one.open);
  const scrolled = [...slot.querySelectorAll(".scrolls")].map((one) => [one.scrollLeft, one.scrollTop]);
  slot.stamp = stamp;
  fill(slot, draw());
  slot.querySelectorAll("details").forEach((one, n) => (one.open = opened[n] ?? one.open));
  slot.querySelectorAll(".scrolls").forEach((one, n) => scrolled[n] && one.scrollTo(...scrolled[n]));
  if (focused) keyed(slot, focused).at(-1)?.focus({ preventScroll: true });
}

/** A user's method may emit events of any shape. One that cannot be drawn must not hide the rest. */
function attempt(draw, fallback = null) {
  try {
    return draw();
  } catch (error) {
    console.warn(error);
    return fallback;
  }
}
