// The program's text is only ever set as text, and these are the only ways that nodes are made.

export const byId = (id) => document.getElementById(id);
export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
export const grouped = (count) => count.toLocaleString("en");
export const plural = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

export function lasting(microseconds) {
  const [size, unit] = [
    [1e6, "s"],
    [1e3, "ms"],
  ].find(([least]) => microseconds >= least) ?? [1, "µs"];
  return `${Number((microseconds / size).toPrecision(3))} ${unit}`;
}

export const virtualTime = (microseconds) => `${microseconds / 1e6} s`;

// `slice` counts UTF-16 units, and could cut an emoji in half.
const characters = (text) => Array.from(new Intl.Segmenter().segment(text), (each) => each.segment);

export function head(text, most) {
  const all = characters(text.slice(0, 20 * most));
  return all.length > most ? `${all.slice(0, most).join("")}…` : text;
}

export function tail(text, most) {
  return text.length > most
    ? characters(text.slice(-2 * most - 20))
        .slice(-most)
        .join("")
    : text;
}

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

export function shape(tag, attributes, ...children) {
  const node = document.createElementNS(byId("ring").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export function coloured(node, name) {
  node.style.setProperty("--colour", `var(--${name})`);
  return node;
}
