// A run's files, and the preview of one.

const MOST_FILES = 200;
const LARGEST_PREVIEW = 16 * 2 ** 20;
/** In an <img>, which is all that they get, an SVG runs no script and loads nothing. */
const IMAGE_TYPES = new Map(
  Object.entries({
    png: "png",
    jpg: "jpeg",
    jpeg: "jpeg",
    gif: "gif",
    webp: "webp",
    avif: "avif",
    bmp: "bmp",
    svg: "svg+xml",
  }),
);

const fileKey = (path) => `file:${path}`;

function downloadLink(file, source) {
  const url = file.size != null && source.download(file);
  return (
    url &&
    set(h("a.button", "Download"), {
      href: url,
      download: file.path.split("/").at(-1),
      "aria-label": `Download ${file.path}`,
    })
  );
}

async function contentView(file, source, renderings) {
  if (file.size == null) return h("p.muted", "It was deleted.");
  if (!source.download(file)) return h("p.muted", "It is too large for this export.");
  if (file.size > LARGEST_PREVIEW) return h("p.muted", `Only files of up to ${bytes(LARGEST_PREVIEW)} have a preview.`);
  if (!file.size) return h("p.muted", "It is empty.");
  const content = await source.content(file);
  const type = IMAGE_TYPES.get(file.path.split(".").at(-1).toLowerCase());
  if (type) {
    const src = await dataUrlOf(new Blob([content], { type: `image/${type}` }));
    const image = set(h("img.preview"), {
      src,
      alt: file.path,
      onerror: () => image.replaceWith(h("p.muted", "This is no image that the browser can show.")),
    });
    return image;
  }
  const text = await content.text();
  if (text.includes("\0") || text.startsWith("%PDF-"))
    return h("p.muted", "It is neither UTF-8 text nor an image, so it has no preview.");
  return [
    text.includes("\ufffd") &&
      h("p.error", "It is not all UTF-8, so some characters show as \ufffd. The download has them."),
    renderings.markdown ? [markdown(renderings.markdown, file.path), folded("Source", code(text))] : code(text),
  ];
}

function filePreview(file, source) {
  const load = async () => {
    const renderings = await source.renderings(file);
    return [renderings.diff, await contentView(file, source, renderings)];
  };
  return loaded(load, ([diff, content]) =>
    diff
      ? [field("Changes", patchView(diff)), field("Now", h(".loaded", content))]
      : [
          file.change === "changed" &&
            h("p.muted", "It has no diff: it is not text, is over 2 MiB, or only its mode changed."),
          content,
        ],
  );
}

function fileDetail(path, source) {
  return [
    h("span.mono", path),
    loaded(source.files, (files) => {
      const file = files.find((one) => one.path === path);
      if (!file) return h("p.muted", "This run has no such file.");
      return [
        h(
          ".title",
          file.change && chip(file.change),
          file.size != null && h("span.muted", bytes(file.size)),
          downloadLink(file, source),
        ),
        filePreview(file, source),
      ];
    }),
  ];
}

/** An element whose `show` takes a changed workspace in, and leaves the search as it is. */
function filesTab(source) {
  const [title, list] = [h("span"), h("")];
  let [files, wanted, shownFor] = [null, "", null];
  const draw = () =>
    redraw(list, [files, wanted], () => {
      const found = files.filter((file) => file.path.toLowerCase().includes(wanted));
      if (!found.length)
        return files.length
          ? empty("No file matches", "Change the search.")
          : empty("No files", "The workspace is empty.");
      return [
        table(
          {
            "File.wide.mono": (file) => opener(fileKey(file.path), file.path),
            Change: (file) => file.change && chip(file.change),
            "Size.number": (file) => file.size != null && bytes(file.size),
            ".number.minor": (file) => downloadLink(file, source),
          },
          found.slice(0, MOST_FILES),
        ),
        found.length > MOST_FILES &&
          h("p.muted.rest", `And ${count(found.length - MOST_FILES)} more, which the search finds.`),
      ];
    });
  const search = searchBox("Search paths", "", (typed) => {
    wanted = typed.trim().toLowerCase();
    requests++;
    if (files) draw();
  });
  async function show(record, basis) {
    fill(title, record.has_result ? "Final files" : "Files as the latest job or tool left them");
    if (shownFor === String(basis)) return;
    shownFor = String(basis);
    try {
      files = await source.files();
      draw();
    } catch (error) {
      shownFor = null; // The next poll tries again.
      redraw(list, error.message, () => empty("The files cannot be read", error.message));
    }
  }
  return Object.assign(h("section.card", h("header", title, search), list), { show });
}
