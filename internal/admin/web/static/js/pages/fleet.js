// The nodes that share this one's database: what each has, what it does, and its drain.
import { get, poll, post } from '../api.js';
import { action, card, cell, empty, facts, h, notice, patch, table } from '../dom.js';
import { meter } from '../panels/memory.js';
import { bytes, count, duration, stateTag } from '../words.js';
import { heading } from './page.js';

/** @param {Api.Node} node */
const isUp = node => node.state !== 'stopped' && node.state !== 'lost';

/** @param {'Drain' | 'Resume'} text @param {Api.Node} node */
function change(text, node) {
  return action(text, node.name, async () => {
    await post(`fleet/nodes/${encodeURIComponent(node.name)}/${text.toLowerCase()}`);
    return `${node.name} ${text === 'Drain' ? 'takes no new work, and finishes what it has' : 'takes work again'}.`;
  });
}

/** @param {Api.NodeModel} m */
const modelRow = m => h('tr', { 'data-key': m.name },
  h('td', { class: 'name' }, m.name), cell(stateTag(m.state === 'ready' && m.running > 0 ? 'running' : m.state)), cell(`${m.running} / ${m.slots}`), cell(m.waiting));

/** @param {Api.Node} node @param {string} self */
function nodeCard(node, self) {
  const { load } = node, models = node.models ?? [];
  // What a node said before it fell silent is not its load.
  const work = isUp(node) && [
    h('div', { class: 'pool' },
      h('p', { class: 'head small' }, h('b', {}, `${load.running} running · ${load.waiting} waiting`), `${bytes(load.reserved_bytes)} of ${bytes(load.budget_bytes)}`),
      meter(load.reserved_bytes > 0 ? [{ size: load.reserved_bytes, state: 'ready' }] : [], Math.max(load.budget_bytes, load.reserved_bytes))),
    models.length > 0 ? table(`Models of ${node.name}`, ['Model', 'State', 'Slots', 'Waiting'], models.map(modelRow)) : empty('It has no models.'),
  ];
  const element = card(node.name, '', [node.name === self && h('span', { class: 'dim small' }, 'this node'), stateTag(node.state), change(node.drain ? 'Resume' : 'Drain', node)],
    node.warning && notice('unknown', node.warning),
    facts([
      ['Hardware', node.hardware], ['Address', node.address], ['Version', node.version], ['Last heard', `${duration(node.seen_ms)} ago`],
      ['Models', !work && models.map(m => m.name).join(', ')],
    ]), work);
  element.dataset.key = node.name;
  return element;
}

/** @param {Api.Fleet} fleet */
function lay({ node: self, store, nodes }) {
  const up = nodes.filter(isUp);
  /** @param {keyof Api.Load} name */
  const sum = name => up.reduce((n, node) => n + node.load[name], 0);
  return [
    store.state !== 'up' && notice('bad', `The database does not answer (${store.error}). Live requests go on, and new jobs are refused. `,
      `The nodes are as they were ${duration(store.age_ms)} ago.`),
    h('p', { 'data-key': 'sum' }, `${nodes.filter(n => n.state === 'serving').length} of ${count(nodes.length, 'node')} serving · `,
      `${sum('running')} running · ${sum('waiting')} waiting · database `, stateTag(store.state)),
    h('div', { class: 'nodes', 'data-key': 'nodes' }, nodes.map(node => nodeCard(node, self))),
  ];
}

/** @type {Page} */
export function fleet(main, { signal }) {
  const body = h('div', { class: 'page' }, empty('Loading…'));
  main.append(heading('Fleet', 'The nodes that share one backlog. Each has its own timeline, at its own address.'), body);
  poll(signal, 1000, async until => {
    const status = await get('status', until, { waiting: '0' });
    patch(body, status.fleet ? lay(status.fleet) : empty('This node is alone. Nodes with the same line in their files form a fleet:', 'store: postgres://…'));
  });
}
