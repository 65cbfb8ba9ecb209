// What the tools' pages share: a heading, one request, a choice of subject, and the server's reports.
import { Refusal, get, link, sleep } from '../api.js';
import { empty, h, notice, options, patch } from '../dom.js';

/** @param {string} path @param {Record<string, string> | URLSearchParams} query */
export const address = (path, query) => `#/${path}?${new URLSearchParams(query)}`;

/** @param {string} title @param {string} about @param {Child} [controls] */
export const heading = (title, about, controls) =>
  h('div', { class: 'page' }, h('div', { class: 'head' }, h('div', {}, h('h1', {}, title), h('p', { class: 'dim' }, about)), controls));

// page shows what lay makes of the reply of a route. If that has choices, the route takes one as `by`.
/**
 * @template {keyof Api.Pages} Name
 * @param {HTMLElement} main
 * @param {Context} context
 * @param {{ title: string, about: string, route: Name, by?: string, waiting?: string, lay: (data: Api.Replies[`dashboard/pages/${Name}`]) => Child }} how
 */
export async function page(main, { signal, query }, { title, about, route, by = '', lay, waiting = 'Loading…' }) {
  const body = h('div', { class: 'page' }), controls = h('div', { class: 'row' });
  const picker = h('select', { onchange: () => { query.set(by, picker.value); history.replaceState(null, '', address(route, query)); load(); } });
  main.append(heading(title, about, controls), body);
  let asked = 0;
  /** @param {Api.Replies[keyof Api.Replies]} data */
  function offer(data) {
    if (!('choices' in data) || !data.choices?.length) return;
    picker.replaceChildren(...options(data.choices, data.chosen));
    if (!picker.isConnected) controls.append(h('label', {}, h('span', { class: 'dim' }, 'Show '), picker), h('button', { type: 'button', onclick: load }, 'Refresh'));
  }
  async function load() {
    const mine = ++asked;
    body.replaceChildren(empty(waiting));
    const data = await ask(() => mine === asked);
    if (!data || mine !== asked) return;
    if (data instanceof Refusal) return body.replaceChildren(notice('bad', data.message), h('p', {}, h('button', { type: 'button', onclick: load }, 'Try again')));
    if (by) offer(data);
    body.replaceChildren();
    patch(body, lay(data));
  }
  // ask tries until the server answers, for as long as its answer is wanted.
  /** @param {() => boolean} wanted */
  async function ask(wanted) {
    while (wanted() && !signal.aborted) {
      try {
        const data = await get(`dashboard/pages/${route}`, signal, query);
        link.up();
        return data;
      } catch (error) {
        if (error instanceof Refusal) return error;
        if (!signal.aborted) link.down(error);
      }
      await sleep(1000);
    }
  }
  await load();
}

/** @param {...Child} content */
export const box = (...content) => h('div', { class: 'card' }, content);

/** @type {(keyof Tags)[]} */
const tags = ['div', 'header', 'h2', 'p', 'pre', 'ul', 'li', 'dl', 'dt', 'dd', 'table', 'caption', 'thead', 'tbody', 'tr', 'th', 'td', 'figure', 'svg', 'path', 'text', 'title'];
const attributes = /^(class|title|tabindex|scope|role|aria-label|viewBox|width|height|[dxy]|opacity|text-anchor|(fill|stroke|font)(-[a-z]+)?)$/;

// build makes only elements and attributes that can run or fetch nothing.
/** @param {Api.Element | string} node @returns {Child} */
function build(node) {
  if (typeof node === 'string') return node;
  const tag = node.tag === 'h1' ? 'h2' : node.tag;
  const safe = Object.entries(node.attributes ?? {}).filter(([name]) => attributes.test(name));
  if (node.attributes?.class === 'scroll') safe.push(['tabindex', '0']);
  return h(tags.find(known => known === tag) ?? 'div', Object.fromEntries(safe), node.children?.map(build));
}

/** @param {Api.Element | undefined} tree */
export const report = tree => h('div', { class: 'report' }, tree?.children?.map(build));
