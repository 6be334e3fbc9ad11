// Elements from the server's tree of a Markdown text. Only these tags come about, and nothing that loads.

const MARKDOWN_TAGS = new Set("p h1 h2 h3 h4 h5 h6 ul ol li blockquote pre code em strong s hr br table thead tbody tr th td".split(" "));

function markdownLink({ href: target }, children, folder) {
  if (/^(https?:\/\/|mailto:)/i.test(target)) return set(link(target, children), { rel: "noopener noreferrer", target: "_blank", title: target });
  if (!target || /^([a-z][\w+.-]*:|\/|#)/i.test(target)) return children;
  const path = attempt(() => decodeURIComponent(new URL(target, `file:///${folder}`).pathname.slice(1)), target);
  return opener(fileKey(path), children);
}

/** A relative link leads to a file of the run, from `folder`. */
function markdown(tree, folder = "") {
  const draw = (node) => {
    if (typeof node === "string") return node;
    if (Array.isArray(node)) return node.map(draw);
    const children = draw(node.children);
    if (node.tag === "a") return markdownLink(node, children, folder);
    if (!MARKDOWN_TAGS.has(node.tag)) return children;
    const element = set(h(node.tag, children), { start: node.start, style: node.style && { textAlign: node.style.split(":")[1] } });
    if (node.tag === "pre") return h(".block", element, copyButton(node.children[0]));
    return node.tag === "table" ? h(".scrolls", element) : element;
  };
  return h(".markdown", draw(tree));
}
