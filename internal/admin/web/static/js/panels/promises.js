// The time that each request was promised at admission, against the time that it took.
import { card, empty, h, patch } from '../dom.js';
import { end } from '../timeline/history.js';
import { classIndex, classSign, count, duration, eta } from '../words.js';
/** @import { History } from '../timeline/history.js' */

const shown = 150;
const left = 44, right = 296, top = 18, bottom = 158;
const marks = [1, 10, 100, 1000, 10_000, 60_000, 600_000, 3_600_000, 36_000_000, 360_000_000];

/** @param {Past.Request} r */
const took = r => Math.max(end(r) - r.from, 1);

/** @param {Past.Request[]} requests @param {string} summary */
function chart(requests, summary) {
  const times = requests.flatMap(r => [r.eta_ms, took(r)]);
  const first = Math.min(marks.findLastIndex(m => m <= Math.min(...times)), marks.length - 2);
  const ticks = marks.slice(first, Math.max(marks.findLastIndex(m => m < Math.max(...times)), first) + 2);
  /** @param {number} ms */
  const share = ms => Math.min(Math.log(ms / ticks[0]) / Math.log(ticks[ticks.length - 1] / ticks[0]), 1);
  /** @param {number} ms */
  const x = ms => (left + share(ms) * (right - left)).toFixed(1);
  /** @param {number} ms */
  const y = ms => (bottom - share(ms) * (bottom - top)).toFixed(1);
  return h('svg', { viewBox: '0 0 312 188', role: 'img', 'aria-label': summary },
    ticks.map(ms => [
      h('path', { class: 'grid', d: `M${x(ms)} ${top}V${bottom}M${left} ${y(ms)}H${right}` }),
      h('text', { x: x(ms), y: bottom + 14, 'text-anchor': 'middle' }, duration(ms)),
      h('text', { x: left - 6, y: y(ms), dy: 3, 'text-anchor': 'end' }, duration(ms)),
    ]),
    h('path', { class: 'exact', d: `M${left} ${bottom}L${right} ${top}` }),
    h('text', { x: left - 6, y: 8, 'text-anchor': 'end' }, 'took'),
    h('text', { x: (left + right) / 2, y: 186, 'text-anchor': 'middle' }, 'promised'),
    h('text', { x: left + 6, y: top + 13 }, 'late'),
    h('text', { x: right - 6, y: bottom - 6, 'text-anchor': 'end' }, 'early'),
    requests.map(r => h('text', { class: `dot class-${classIndex(r.class)}`, 'data-key': r.id, x: x(r.eta_ms), y: y(took(r)), dy: 4, 'text-anchor': 'middle' },
      classSign(r.class), h('title', {}, `${r.model}, ${r.class}: promised ${eta(r.eta_ms, r.eta_guess, r.eta_bound_ms)}, took ${duration(took(r))}`))));
}

export function promisesPanel() {
  const body = h('div');
  let drawn = '';
  /** @param {History} history */
  function update(history) {
    const requests = history.requests.filter(r => r.outcome === 'answered' && r.eta_ms > 0 && !r.purpose).sort((a, b) => end(a) - end(b)).slice(-shown);
    const latest = `${requests.at(-1)?.to} ${requests.length}`;
    if (latest === drawn) return;
    drawn = latest;
    if (requests.length === 0) return patch(body, empty('Each answered request becomes a dot here.'));
    const errors = requests.map(r => Math.abs(r.eta_ms - took(r)) / took(r)).sort((a, b) => a - b);
    const summary = `Median error ${Math.round(100 * errors[errors.length >> 1])}% over ${count(requests.length, 'request')}.`;
    patch(body, chart(requests, summary), h('p', { class: 'dim small' }, summary));
  }
  return { element: card('Promised and actual time', 'promises', null, body), update };
}
