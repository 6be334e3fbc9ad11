// Differences: between two texts, by longest common subsequence, and from a patch.

const MOST_CELLS = 4e6;

/** Runs of `[tag, text]`, where the tag is "span" for what stayed, "del" or "ins". */
function difference(before, after) {
  // By words where that is affordable, else by lines.
  for (const piece of [/\s+|[\p{L}\p{N}_]+|[^]/gu, /[^\n]*\n|[^\n]+/g]) {
    const [a, b] = [before.match(piece) ?? [], after.match(piece) ?? []];
    if (a.length * b.length <= MOST_CELLS) return compare(a, b);
  }
  return [
    ["del", before],
    ["ins", after],
  ];
}

function compare(a, b) {
  const common = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
  for (let i = a.length - 1; i >= 0; i--) {
    for (let j = b.length - 1; j >= 0; j--) {
      common[i][j] = a[i] === b[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const runs = [];
  let [i, j, removed, added, kept] = [0, 0, "", "", ""];
  const close = () => {
    runs.push(["del", removed], ["ins", added], ["span", kept]);
    removed = added = kept = "";
  };
  while (i < a.length || j < b.length) {
    if (a[i] === b[j]) {
      kept += a[i++];
      j++;
      continue;
    }
    // A lone space between two changes joins them, so that a new phrase reads as one.
    if (kept === " " && (removed || added)) [removed, added, kept] = [`${removed} `, `${added} `, ""];
    if (kept) close();
    if (j === b.length || (i < a.length && common[i + 1][j] >= common[i][j + 1])) removed += a[i++];
    else added += b[j++];
  }
  close();
  return runs.filter(([, text]) => text);
}

const diffView = (before, after, classes = "") =>
  h(
    `.text.diff${classes}`,
    difference(before, after).map(([tag, text]) => h(tag, text)),
  );

const PATCH_TAGS = new Map(Object.entries({ "+": "ins", "-": "del", "@": "span.muted" }));

/** From its first hunk on, with an element for each run of like lines. */
function patchView(patch) {
  const runs = patch
    .slice(patch.indexOf("\n@@") + 1)
    .match(/(?:\+[^\n]*\n)+|(?:-[^\n]*\n)+|(?:[ \\][^\n]*\n)+|[^\n]*\n/g);
  const shown = (lines) => ("+-".includes(lines[0]) ? lines.replaceAll("\r", "␍") : lines); // It may be all that changed.
  return h(
    "pre.text.code.diff.patch",
    runs.map((lines) => h(PATCH_TAGS.get(lines[0]) ?? "span", shown(lines))),
  );
}
