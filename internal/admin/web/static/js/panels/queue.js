// What runs and what waits, with its ETA and its reason.
import { card, empty, h, patch, scroller } from '../dom.js';
import { classTag, count, duration, spaced, stateTag, timeLeft } from '../words.js';

// The server is asked for no more than these, since it schedules nothing while it lists them.
export const shownWaiting = 30;
const shownRunning = 30;

/** @param {Api.Queued} r */
const entry = r => h('li', { 'data-key': r.id },
  h('div', { class: 'row' }, h('b', {}, r.model), classTag(r.class), stateTag(r.state),
    h('span', { class: 'eta' }, timeLeft(r))),
  h('p', { class: 'dim small' }, [
    r.reason && `${spaced(r.reason.code)}: ${r.reason.message}`, r.key && `key ${r.key}`, r.job, `arrived ${duration(r.age_ms)} ago`,
  ].filter(Boolean).join(' · ')));

export function queuePanel() {
  const body = h('div'), sum = h('span', { class: 'dim small' });
  /** @param {Api.Status} status */
  function update({ models, requests }) {
    const running = requests.filter(r => r.state !== 'waiting'), waiting = models.reduce((n, m) => n + m.waiting, 0);
    // A busy machine's running requests must not hide those that wait.
    const listed = [...running.slice(0, shownRunning), ...requests.filter(r => r.state === 'waiting')], more = running.length + waiting - listed.length;
    patch(sum, `${running.length} running · ${waiting.toLocaleString('en')} waiting`);
    patch(body, requests.length + waiting === 0 ? empty('Nothing runs or waits.') : h('ol', scroller('Requests', 'queue'),
      listed.sort((a, b) => a.starts_ms - b.starts_ms).map(entry),
      more > 0 && h('li', { class: 'dim' }, `and ${count(more, 'more request')}`)));
  }
  return { element: card('Queue', '', sum, body), update };
}
