// Builds and updates the page. A string only ever becomes a text node or an attribute's value.

const svgTags = new Set(['svg', 'path', 'text', 'title']);

// h makes an element. A property that is false or absent is left out, and so is such a child.
export function h(tag, properties, ...children) {
  const element = svgTags.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (typeof value === 'function') element[name] = value;
    else if (name === 'style') Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? '' : value);
  }
  for (const child of nodes(children)) element.append(child);
  return element;
}

const nodes = children => children.flat(Infinity).filter(c => c || c === 0).map(c => c instanceof Node ? c : new Text(c));

// patch makes an element's children like those given. It keeps the nodes that are there, matched by data-key or
// else by order, and with them the focus, the selection and the scroll position.
export function patch(parent, ...children) {
  const keyOf = node => `${node.nodeName} ${node.dataset?.key ?? ''}`;
  const old = new Map();
  for (const node of parent.childNodes) old.get(keyOf(node))?.push(node) ?? old.set(keyOf(node), [node]);
  const wanted = nodes(children).map(node => update(old.get(keyOf(node))?.shift(), node));
  for (const unused of old.values()) unused.forEach(node => node.remove());
  let at = parent.firstChild;
  for (const node of wanted) {
    if (node === at) at = at.nextSibling;
    else parent.insertBefore(node, at);
  }
}

function update(old, fresh) {
  if (!old) return fresh;
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === 'style') old.style.cssText = value; // the content policy forbids the attribute
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  old.onclick = fresh.onclick;
  patch(old, [...fresh.childNodes]);
  return old;
}

export const card = (title, name, controls, ...body) =>
  h('section', { class: `card ${name}`, 'aria-label': title }, h('div', { class: 'head' }, h('h2', {}, title), controls), body);

export const empty = (text, command) => h('div', { class: 'empty' }, h('p', {}, text), command && h('pre', {}, command));

export const notice = (tone, ...text) => h('p', { class: `notice ${tone}` }, text);

// scroller marks an element that may scroll, which a keyboard must then be able to reach.
export const scroller = (label, name = '') => ({ class: `scroll ${name}`, tabindex: 0, 'aria-label': label });

export const table = (label, header, rows, name) => h('div', { ...scroller(label, name), role: 'group' },
  h('table', {}, h('thead', {}, h('tr', {}, header.map(text => h('th', { scope: 'col' }, text)))), h('tbody', {}, rows)));

export const cell = (...content) => h('td', {}, content);
export const longCell = (...content) => h('td', { class: 'long' }, content);

// facts lists pairs, less those without a value.
export const facts = pairs => h('dl', {}, pairs.filter(([, value]) => value).map(([name, value]) => [h('dt', {}, name), h('dd', {}, value)]));

export const options = (names, chosen) => names.map(name => h('option', { value: name, 'data-key': name, selected: name === chosen }, name));

let toastTimer;

export function toast(text) {
  const box = document.getElementById('toast');
  box.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => { box.textContent = ''; }, 4000 + 40 * text.length);
}

const busy = new Set();

// action is a button that does one slow thing at a time, and says how it went. It is never disabled, which would drop the focus.
export function action(text, subject, run) {
  const label = `${text} ${subject}`;
  async function onclick({ currentTarget }) {
    if (busy.has(label)) return;
    busy.add(label);
    currentTarget.setAttribute('aria-disabled', 'true');
    toast(await run().catch(error => `Could not ${text.toLowerCase()} ${subject}: ${error.message}`));
    busy.delete(label);
    currentTarget.removeAttribute('aria-disabled');
  }
  return h('button', { type: 'button', 'aria-label': label, 'aria-disabled': busy.has(label) && 'true', onclick }, text);
}
