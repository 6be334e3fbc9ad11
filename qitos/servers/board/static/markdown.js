// Elements from the server's tree of a Markdown text. Only these tags come about, and nothing that loads.

const MARKDOWN_TAGS = new Set(
  "p h1 h2 h3 h4 h5 h6 ul ol li blockquote pre code em strong s hr br table thead tbody tr th td".split(" "),
);

function markdownLink({ href: target }, children, here) {
  if (/^(https?:\/\/|mailto:)/i.test(target))
    return set(link(target, children), { rel: "noopener noreferrer", target: "_blank", title: target });
  if (!target || target.startsWith("#")) return children;
  if (/^([a-z][\w+.-]*:|\/)/i.test(target)) return [children, " (", h("code", target), ")"];
  const base = `file:///${here.split("/").map(encodeURIComponent).join("/")}`;
  return opener(fileKey(attempt(() => decodeURIComponent(new URL(target, base).pathname.slice(1)), target)), children);
}

/** A relative link leads to a file of the run, as seen from the file `here`. */
function markdown(tree, here = "") {
  const draw = (node, inLink) => {
    if (typeof node === "string") return node;
    if (Array.isArray(node)) return node.map((one) => draw(one, inLink));
    const children = draw(node.children, inLink || node.tag === "a");
    if (node.tag === "a" && !inLink) return markdownLink(node, children, here);
    if (!MARKDOWN_TAGS.has(node.tag)) return children;
    const element = set(h(node.tag, children), {
      start: node.start,
      style: node.style && { textAlign: node.style.split(":")[1] },
    });
    if (node.tag === "pre") return h(".block", element, copyButton(node.children[0]));
    return node.tag === "table" ? h(".scrolls", element) : element;
  };
  return h(".markdown", draw(tree));
}
