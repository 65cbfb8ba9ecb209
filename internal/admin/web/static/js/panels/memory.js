// Each pool, and the workers that hold it.
import { card, empty, h, patch } from '../dom.js';
import { bytes, look } from '../words.js';

/** @param {{ name?: string, size: number, state: string }[]} parts @param {number} whole */
export const meter = (parts, whole) => h('div', { class: 'meter', 'aria-hidden': 'true' },
  parts.map(p => h('span', { class: look(p.state).tone, style: { width: `${100 * p.size / whole}%` } }, p.name)));

/** @param {Api.Pool} pool @param {Api.Model[]} models */
function pool({ name, budget_bytes: budget, reserved_bytes: reserved }, models) {
  const parts = models.flatMap(m => m.workers.map(w => ({ name: m.name, state: w.state, size: w.memory_bytes?.[name] ?? 0 }))).filter(p => p.size > 0);
  return h('div', { class: 'pool', 'data-key': name },
    h('p', { class: 'head small' }, h('b', {}, name), `${bytes(reserved)} of ${bytes(budget)}`),
    meter(parts, Math.max(budget, reserved)),
    h('p', { class: 'dim small' }, [
      ...parts.map(p => `${p.name} ${bytes(p.size)}${p.state === 'ready' ? '' : ` (${p.state})`}`), `${bytes(Math.max(budget - reserved, 0))} free`,
    ].join(' · ')));
}

export function memoryPanel() {
  const body = h('div', { class: 'pools' });
  /** @param {Api.Status} status */
  const update = ({ pools, models }) => patch(body, pools.length > 0 ? pools.map(p => pool(p, models)) : empty('No pool is known.'));
  return { element: card('Memory', '', null, body), update };
}
