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
