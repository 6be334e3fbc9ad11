// Where data comes from: the server, or this file if it is an export.

const INLINED = JSON.parse(document.getElementById("inlined").textContent);

function address(parts, query = {}) {
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return parts.map(encodeURIComponent).join("/") + (given && `?${given}`);
}

const href = (parts, query) => `#/${address(parts, query)}`;

const apiUrl = (parts, query) => `api/${address(parts, query)}`;

/** An error has the reply's `status`, and `mayPass` if it is due to an outage. */
async function request(url, options) {
  const reply = await fetch(url, options).catch(() => {
    throw Object.assign(new Error("The board does not answer. Is `qitos board` still running?"), { mayPass: true });
  });
  if (reply.ok) return reply;
  const isJson = reply.headers.get("Content-Type")?.includes("json");
  const message = isJson ? (await reply.json()).error : await reply.text();
  throw Object.assign(new Error(message), { status: reply.status, mayPass: reply.status > 500 });
}

const api = async (parts, query) => (await request(apiUrl(parts, query))).json();

async function post(parts, body = {}) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await (await request(apiUrl(parts), options)).json()).result;
}

/** With the key of a question's `purpose`, its files are those that the question's code would run on. */
function servedRun(id, purpose) {
  const download = (file) => apiUrl(["runs", id, "file"], { path: file.path, purpose });
  return {
    progress: (cursor) => api(["runs", id], { cursor }),
    call: (key) => api(["runs", id, "entry"], { key }),
    files: async () => (await api(["runs", id, "files"], { purpose })).files,
    renderings: (file) => api(["runs", id, "renderings"], { path: file.path, purpose }),
    content: async (file) => (await request(download(file))).blob(),
    download,
  };
}

function inlinedRun() {
  const blob = (file) =>
    new Blob([Uint8Array.from(atob(file.content), (one) => one.charCodeAt(0))], { type: "application/octet-stream" });
  return {
    progress: async () => INLINED.run,
    call: async (key) => INLINED.calls[key],
    files: async () => INLINED.files,
    renderings: async (file) => file.renderings ?? {},
    content: async (file) => blob(file),
    download: (file) => (file.content == null ? null : (file.url ??= URL.createObjectURL(blob(file)))),
  };
}
