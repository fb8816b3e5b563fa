// Builds and updates elements. Strings only ever become text nodes, so no text is read as markup.

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** `element("a.button", {href, onclick}, "text")`. Attributes that are null or false are left out. */
export function element(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name === "style")
      Object.assign(node.style, value); // the policy forbids the attribute
    else node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...present(children));
  return node;
}

export function fill(parent, ...children) {
  parent.replaceChildren(...present(children));
}

/**
 * As `fill`, but keeps the nodes that are there, so that focus and selection survive a poll.
 * A kept node keeps its old listeners: give a `data-key` to any that is not interchangeable.
 */
export function update(parent, ...children) {
  const wanted = present(children).map((child) =>
    child instanceof Node ? child : new Text(child),
  );
  const unused = [...parent.childNodes];
  const nodes = wanted.map((fresh) => {
    const place = unused.findIndex((old) => isCounterpart(old, fresh));
    return place < 0 ? fresh : copyInto(unused.splice(place, 1)[0], fresh);
  });
  for (const node of unused) node.remove();
  nodes.forEach((node, place) => {
    if (parent.childNodes[place] !== node)
      parent.insertBefore(node, parent.childNodes[place] ?? null);
  });
}

const isCounterpart = (old, fresh) =>
  old.nodeName === fresh.nodeName && old.dataset?.key === fresh.dataset?.key;

function copyInto(old, fresh) {
  if (old.isEqualNode(fresh)) return old;
  if (old instanceof Text) return Object.assign(old, { data: fresh.data });
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  if (old instanceof HTMLInputElement) old.checked = fresh.checked;
  update(old, [...fresh.childNodes]);
  return old;
}

/** Returns a function that calls `act` once its calls have paused, unless the page was left. */
export function debounced(signal, milliseconds, act) {
  let timer;
  signal.addEventListener("abort", () => clearTimeout(timer));
  return () => {
    clearTimeout(timer);
    timer = setTimeout(act, milliseconds);
  };
}
