// Builds and updates the page. A string only ever becomes a text node or an attribute's value.
import { messageOf } from './api.js';

const svgTags = new Set(['svg', 'path', 'text', 'title']);

// h makes an element. A property that is false or absent is left out, and so is such a child.
/**
 * @template {keyof Tags} Tag
 * @param {Tag} tag
 * @param {Properties} [properties]
 * @param {...Child} children
 */
export function h(tag, properties, ...children) {
  const element = svgTags.has(tag) ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(properties ?? {})) {
    if (typeof value === 'function') Object.assign(element, { [name]: value });
    else if (name === 'style') Object.assign(element.style, value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? '' : String(value));
  }
  for (const child of nodes(children)) element.append(child);
  return /** @type {Tags[Tag]} */ (element);
}

/** @param {Child} child @returns {Node[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child instanceof Node) return [child];
  return child || child === 0 ? [new Text(String(child))] : [];
}

/** @param {Node} node */
const keyOf = node => `${node.nodeName} ${node instanceof Element && node.getAttribute('data-key')}`;

// patch makes an element's children like those given. It keeps the nodes that are there, matched by data-key or
// else by order, and with them the focus, the selection and the scroll position.
/** @param {Element} parent @param {...Child} children */
export function patch(parent, ...children) {
  const old = Map.groupBy(parent.childNodes, keyOf);
  const wanted = nodes(children).map(node => update(old.get(keyOf(node))?.shift(), node));
  for (const unused of old.values()) unused.forEach(node => node.remove());
  let at = parent.firstChild;
  for (const node of wanted) {
    if (node === at) at = node.nextSibling;
    else parent.insertBefore(node, at);
  }
}

/** @param {Node} node */
const isElement = node => node instanceof HTMLElement || node instanceof SVGElement;

/** @param {Node | undefined} old @param {Node} fresh */
function update(old, fresh) {
  if (!old) return fresh;
  if (!isElement(old) || !isElement(fresh)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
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

/** @param {string} title @param {string} name @param {Child} controls @param {...Child} body */
export const card = (title, name, controls, ...body) =>
  h('section', { class: `card ${name}`, 'aria-label': title }, h('div', { class: 'head' }, h('h2', {}, title), controls), body);

/** @param {string} text @param {string} [command] */
export const empty = (text, command) => h('div', { class: 'empty' }, h('p', {}, text), command && h('pre', {}, command));

/** @param {string} tone @param {...Child} text */
export const notice = (tone, ...text) => h('p', { class: `notice ${tone}` }, text);

// scroller marks an element that may scroll, which a keyboard must then be able to reach.
/** @param {string} label */
export const scroller = (label, name = '') => ({ class: `scroll ${name}`, tabindex: 0, 'aria-label': label });

/** @param {string} label @param {Child[]} header @param {Child[]} rows @param {string} [name] */
export const table = (label, header, rows, name) => h('div', { ...scroller(label, name), role: 'group' },
  h('table', {}, h('thead', {}, h('tr', {}, header.map(text => h('th', { scope: 'col' }, text)))), h('tbody', {}, rows)));

/** @param {...Child} content */
export const cell = (...content) => h('td', {}, content);
/** @param {...Child} content */
export const longCell = (...content) => h('td', { class: 'long' }, content);

// facts lists pairs, less those without a value.
/** @param {[name: string, value: Child][]} pairs */
export const facts = pairs => h('dl', {}, pairs.filter(([, value]) => value).map(([name, value]) => [h('dt', {}, name), h('dd', {}, value)]));

/** @param {string[]} names @param {string} [chosen] */
export const options = (names, chosen) => names.map(name => h('option', { value: name, 'data-key': name, selected: name === chosen }, name));

// part finds an element of index.html.
/** @param {string} selector */
export const part = selector => /** @type {HTMLElement} */ (document.querySelector(selector));

// dialog shows content above the page. It returns a signal that ends when the dialog is closed, or its page is left.
/** @param {string} title @param {AbortSignal} pageSignal @param {...Child} content */
export function dialog(title, pageSignal, ...content) {
  const closed = new AbortController();
  /** @type {HTMLDialogElement} */
  const box = h('dialog', { 'aria-label': title, closedby: 'any', onclose: () => { closed.abort(); box.remove(); } },
    h('div', { class: 'head' }, h('h2', {}, title), h('button', { type: 'button', onclick: () => box.close() }, 'Close')), content);
  pageSignal.addEventListener('abort', () => box.close(), { signal: closed.signal });
  document.body.append(box);
  box.showModal();
  return closed.signal;
}

let toastTimer = 0;

/** @param {string} text */
function toast(text) {
  const box = part('#toast');
  box.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => { box.textContent = ''; }, 4000 + 40 * text.length);
}

/** @type {Set<string>} */
const busy = new Set();

// action is a button that does one slow thing at a time, and says how it went. It is never disabled, which would drop the focus.
// It ignores the second click of a double click, since by then it may have become another button, such as Unload in place of Load.
/** @param {string} text @param {string} subject @param {() => Promise<string>} run */
export function action(text, subject, run) {
  const label = `${text} ${subject}`;
  /** @param {MouseEvent} event */
  async function onclick({ currentTarget, detail: clicks }) {
    if (clicks > 1 || busy.has(label) || !(currentTarget instanceof Element)) return;
    busy.add(label);
    currentTarget.setAttribute('aria-disabled', 'true');
    const outcome = await run().catch(error => `Could not ${text.toLowerCase()} ${subject}: ${messageOf(error)}`);
    if (outcome) toast(outcome);
    busy.delete(label);
    currentTarget.removeAttribute('aria-disabled');
  }
  return h('button', { type: 'button', 'aria-label': label, 'aria-disabled': busy.has(label) && 'true', onclick }, text);
}
