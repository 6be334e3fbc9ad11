// The panel beside a run. It takes the focus when it opens, and hands it back when it closes.

class Panel {
  #key;
  #opener;
  #title = set(h("h3"), { tabindex: -1 });
  #body = h(".body");

  constructor(close) {
    const closer = set(button("×", close), { "aria-label": "Close" });
    this.element = set(h("aside.panel", h("header", this.#title, closer), this.#body), {
      hidden: "",
      "aria-label": "Details",
    });
  }

  /** `detail` gives a title and the content. It is called again only if `basis` changes. */
  show(key, basis, detail) {
    const [before, page] = [this.#key, this.element.parentElement];
    this.#key = key;
    for (const one of page.querySelectorAll(".selected")) one.classList.remove("selected");
    for (const one of key ? keyed(page, key) : []) one.classList.add("selected");
    this.element.hidden = !key;
    if (!key) {
      if (before)
        (this.#opener?.isConnected ? this.#opener : keyed(page, before).at(-1))?.focus({ preventScroll: true });
      this.#body.stamp = this.#opener = undefined;
      return fill(this.#body);
    }
    if (key !== before) {
      if (document.activeElement?.dataset?.key === key && !this.element.contains(document.activeElement))
        this.#opener = document.activeElement;
      fill(this.#body);
    }
    redraw(this.#body, [key, basis], () => {
      const [title, ...parts] = detail();
      fill(this.#title, title);
      return parts;
    });
    if (key === before) return;
    this.element.classList.toggle("broad", key.startsWith("file:"));
    this.element.scrollTop = 0;
    (this.#body.querySelector("[data-first]") ?? this.#title).focus({ preventScroll: true });
  }
}
