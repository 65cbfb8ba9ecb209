// The end of the workers' logs. It is asked for again and again: a stream in every tab would use up the browser's six connections.
import { hurry, own, poll, send } from '../api.js';
import { card, h, options, patch } from '../dom.js';
import { clock } from '../words.js';

const shown = 200;

/** @param {AbortSignal} signal */
export function logsPanel(signal) {
  const model = h('select', { 'aria-label': 'Model whose log to show', onchange: hurry }, h('option', { value: '' }, 'all models'));
  const view = h('pre', { class: 'log', tabindex: 0, role: 'group', 'aria-label': 'Log lines' });
  let inSight = true;
  /** @type {string | undefined} */
  let showing;
  const watcher = new IntersectionObserver(entries => { inSight = entries[entries.length - 1].isIntersecting; }, { rootMargin: '400px' });
  watcher.observe(view);
  signal.addEventListener('abort', () => watcher.disconnect());

  /** @param {AbortSignal} until */
  async function refresh(until) {
    const name = model.value;
    const text = await (await send(own('logs', { tail: `${shown}`, model: name }), { signal: until })).text();
    // Lines stand still for someone who has scrolled up to read them.
    const atEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 30;
    if (name !== model.value || (!atEnd && name === showing)) return;
    /** @type {Api.LogLine[]} */
    const lines = text.split('\n').filter(Boolean).slice(-shown).map(line => JSON.parse(line));
    patch(view, lines.length === 0 ? h('span', { class: 'dim' }, 'No worker has written anything yet.') : lines.map(line =>
      h('div', { 'data-key': `${line.time} ${line.model}` }, h('span', { class: 'dim' }, `${clock(line.time)} ${name ? '' : `${line.model} `}`), line.text)));
    [view.scrollTop, showing] = [view.scrollHeight, name];
  }
  poll(signal, 1000, refresh, error => patch(view, error.message), () => inSight || showing === undefined);
  /** @param {Api.Status} status */
  const update = ({ models }) => patch(model, h('option', { value: '' }, 'all models'), options(models.map(m => m.name)));
  return { element: card('Worker logs', '', model, view), update };
}
