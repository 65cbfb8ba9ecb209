// What runs and what waits, with its ETA and its reason.
import { card, empty, h, patch, scroller } from '../dom.js';
import { classTag, count, duration, spaced, stateTag } from '../words.js';

const shown = 30;

const entry = r => h('li', { 'data-key': r.id },
  h('div', { class: 'row' }, h('b', {}, r.model), classTag(r.class), stateTag(r.state),
    h('span', { class: 'eta' }, r.eta_ms > 0 ? `done in ${duration(r.eta_ms)}` : 'due now')),
  h('p', { class: 'dim small' }, [
    r.reason && `${spaced(r.reason.code)}: ${r.reason.message}`, r.key && `key ${r.key}`, r.job, `arrived ${duration(r.age_ms)} ago`,
  ].filter(Boolean).join(' · ')));

export function queuePanel() {
  const body = h('div'), sum = h('span', { class: 'dim small' });
  function update({ requests }) {
    const waiting = requests.filter(r => r.state === 'waiting').length;
    sum.textContent = `${requests.length - waiting} running · ${waiting} waiting`;
    patch(body, requests.length === 0 ? empty('Nothing runs or waits.') : h('ol', scroller('Requests', 'queue'),
      requests.toSorted((a, b) => a.starts_ms - b.starts_ms).slice(0, shown).map(entry),
      requests.length > shown && h('li', { class: 'dim' }, `and ${count(requests.length - shown, 'more request')}`)));
  }
  return { element: card('Queue', '', sum, body), update };
}
