// Every value is inserted as a text node, so it is never read as HTML.

export const $ = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

export function button(text, onclick, ariaLabel = null) {
  return Object.assign(element("button", "", text), { type: "button", onclick, ariaLabel });
}

export function show(node, text) {
  if (node.textContent !== text) node.textContent = text;
  node.hidden = !text;
}

export const percent = (share, digits = 1) => `${(100 * share).toFixed(digits)}%`;

/** A class under its name, with the data's code beside it. */
export function titled(model, code) {
  const title = model.titles[code];
  return element("span", "", title.name, title.code && " ", title.code && element("small", "code", `(${title.code})`));
}
