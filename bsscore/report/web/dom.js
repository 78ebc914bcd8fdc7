// Strings always become text nodes or attribute values here, so user input is never parsed as markup.

function populateNode(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter((child) => child !== false && child != null));
  return node;
}

const createElement = (tag, attributes = {}, ...children) =>
  populateNode(document.createElement(tag), attributes, children);

const createSvgElement = (tag, attributes = {}, ...children) =>
  populateNode(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** Replace the children of `parent`, and restore the focus to the element with the same data-key. */
function replaceContent(parent, ...children) {
  const focusedKey = parent.contains(document.activeElement) && document.activeElement.dataset.key;
  parent.replaceChildren(...populateNode(document.createDocumentFragment(), {}, children).childNodes);
  if (focusedKey) parent.querySelector(`[data-key="${CSS.escape(focusedKey)}"]`)?.focus({ preventScroll: true });
}

/** A button whose aria-label, if it has one, is also its tooltip. */
function createButton(text, onclick, attributes = {}) {
  const label = attributes["aria-label"];
  return createElement("button", { type: "button", "data-key": label ?? text, title: label, onclick, ...attributes }, text);
}

const createToggle = (text, pressed, onclick, attributes = {}) =>
  createButton(text, onclick, { "aria-pressed": String(pressed), ...attributes });

/** options: each is [value, text, isPlaceholder]. onChange(value) receives the value as a string. */
function createSelect(label, options, selectedValue, onChange, attributes = {}) {
  const onchange = ({ target }) => onChange(target.value);
  return createElement(
    "select",
    { "aria-label": label, "data-key": label, onchange, ...attributes },
    options.map(([value, text, hidden]) =>
      createElement("option", { value, hidden, selected: value === selectedValue }, text),
    ),
  );
}
