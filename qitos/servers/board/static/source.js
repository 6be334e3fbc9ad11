// Where data comes from (the server, or this file if it is an export), and where the page is.

const INLINED = JSON.parse(document.getElementById("inlined").textContent);

function address(parts, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return parts.map(encodeURIComponent).join("/") + (given && `?${given}`);
}

const href = (parts, query) => `#/${address(parts, query)}`;

async function api(parts, query, body) {
  const posted = body && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const reply = await fetch(`api/${address(parts, query)}`, posted).catch(() => {
    throw new Error("The board does not answer. Is `qitos board` still running?");
  });
  const isJson = reply.headers.get("Content-Type")?.includes("json");
  if (!reply.ok) throw new Error(isJson ? (await reply.json()).error : await reply.text());
  return reply.json();
}

function servedRun(id) {
  return {
    progress: (cursor) => api(["runs", id], { cursor }),
    call: (key) => api(["runs", id, "entry"], { key }),
    files: async () => (await api(["runs", id, "files"])).files,
    download: (file) => `api/${address(["runs", id, "file"], { path: file.path })}`,
  };
}

function inlinedRun() {
  return {
    progress: async () => INLINED.run,
    call: async (key) => INLINED.calls[key],
    files: async () => INLINED.files,
    download(file) {
      if (file.content == null) return null;
      const content = Uint8Array.from(atob(file.content), (one) => one.charCodeAt(0));
      return (file.url ??= URL.createObjectURL(new Blob([content], { type: "application/octet-stream" })));
    },
  };
}

/** One showing of a view: its query, which lives in the address, and its polling. */
class Visit {
  constructor(parts, query, notify) {
    Object.assign(this, { parts, query, notify, over: false, turn: 0 });
  }

  /** Call `load` and `show` now and then again, after as many seconds as `show` returns. */
  poll(load, show) {
    this.refresh = async () => {
      clearTimeout(this.timer);
      const turn = ++this.turn;
      const current = () => !this.over && turn === this.turn;
      let seconds = 2;
      try {
        if (turn === 1 || !document.hidden) {
          const data = await load();
          if (!current()) return;
          this.notify(data.notice);
          seconds = show(data) ?? seconds;
        }
      } catch (error) {
        if (current()) this.notify(error.message);
      }
      if (current() && !INLINED) this.timer = setTimeout(this.refresh, seconds * 1000);
    };
    this.refresh();
  }

  remember(changes) {
    Object.assign(this.query, changes);
    history.replaceState(null, "", href(this.parts, this.query));
  }

  change(changes) {
    this.remember(changes);
    this.refresh();
  }
}
