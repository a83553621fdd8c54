// Text from a file or the service enters the page only through here, as text nodes.

export const byId = (id) => document.getElementById(id);

/** Spells out the characters with which a name could reorder or hide the text around it. */
const printable = (text) =>
  text.replace(/[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

/** Children that are null, false or empty are left out. */
export function fill(node, className, ...children) {
  node.className = className;
  const parts = children.filter(Boolean);
  node.replaceChildren(...parts.map((part) => (typeof part === "string" ? printable(part) : part)));
  return node;
}

export const element = (tag, ...rest) => fill(document.createElement(tag), ...rest);

/** A failure of `action` is shown beside the button, where the user is looking. */
export function button(label, action, className = "") {
  const node = element("button", className, label);
  const failure = element("p", "failed");
  failure.setAttribute("role", "alert");
  let busy = false;
  node.addEventListener("click", async () => {
    if (busy) return;
    busy = true;
    node.setAttribute("aria-busy", "true");
    failure.remove();
    try {
      await action(node);
    } catch (error) {
      node.parentElement?.append(fill(failure, "failed", error.message));
    }
    busy = false;
    node.removeAttribute("aria-busy");
  });
  return node;
}
