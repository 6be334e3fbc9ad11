// One showing of a view: its query, which lives in the address, its polling, and its place in the browser's history.

/** What the server allows. An export allows nothing. */
let board = INLINED && { read_only: true };

/** By the id of each entry in the history: how far the page was scrolled, and the key of what had the focus. */
const places = new Map(attempt(() => JSON.parse(sessionStorage.getItem("qitos places"))));
addEventListener("pagehide", () =>
  attempt(() => sessionStorage.setItem("qitos places", JSON.stringify([...places].slice(-100)))),
);
const newEntry = (more) => ({ id: Math.random(), ...more });

class Visit {
  #turn = 0;
  #timer;
  #isOver = false;
  #isShown = false;
  #wasAway = false;

  /** `notify` gets a notice, or an error. */
  constructor(parts, query, notify) {
    Object.assign(this, { parts, query, notify, place: places.get(history.state.id) });
  }

  /** Call `load` and `show` now and then again, after as many seconds as `show` returns. */
  poll(load, show) {
    this.refresh = async () => {
      clearTimeout(this.#timer);
      const turn = ++this.#turn;
      const isCurrent = () => !this.#isOver && turn === this.#turn;
      let seconds = 2;
      try {
        if (!this.#isShown || !document.hidden) {
          board ??= await api(["board"]);
          const data = await load();
          if (!isCurrent()) return;
          this.#report(data.notice);
          seconds = show(data) ?? seconds;
          if (!this.#isShown) this.#returnTo(this.place);
          this.#isShown = true;
        }
      } catch (error) {
        if (isCurrent()) this.#report(error);
      }
      if (isCurrent() && !INLINED) this.#timer = setTimeout(this.refresh, seconds * 1000);
    };
    this.refresh();
  }

  #report(trouble) {
    if (this.#wasAway && !trouble) for (const one of document.querySelectorAll(".may-pass")) fill(one);
    this.#wasAway = Boolean(trouble);
    this.notify(trouble);
  }

  #returnTo(place) {
    if (!place) return;
    if (place.key) keyed(document, place.key).at(-1)?.focus({ preventScroll: true });
    scrollTo(0, place.y);
  }

  notePlace() {
    if (this.#isShown && history.state)
      places.set(history.state.id, { y: scrollY, key: document.activeElement?.dataset?.key });
  }

  /** Write `changes` into the address: in this entry of the history, or with `entry` in a new one. */
  remember(changes, entry) {
    this.notePlace();
    Object.assign(this.query, changes);
    if (entry) history.pushState(newEntry(entry), "", href(this.parts, this.query));
    else history.replaceState(history.state, "", href(this.parts, this.query));
    requests++;
  }

  change(changes) {
    this.remember(changes);
    this.refresh();
  }

  /** `change`, as a step that Back undoes. The reader goes on at `top`. */
  advance(changes, top) {
    this.remember(changes, {});
    this.refresh();
    set(top, { tabindex: -1 }).focus({ preventScroll: true });
    top.scrollIntoView();
  }

  /** For a view with `onQuery`: the address has changed, and still leads here. */
  follow(query) {
    const place = places.get(history.state.id);
    this.query = query;
    requests++;
    this.onQuery();
    if (place) scrollTo(0, place.y);
  }

  end() {
    this.#isOver = true;
    clearTimeout(this.#timer);
  }
}
