// The timeline in words, the latest first.
import { card, empty, h, patch, scroller } from '../dom.js';
import { stopTone } from '../timeline/draw.js';
import { tone } from '../timeline/pen.js';
import { clock, duration, spaced } from '../words.js';
/** @import { History } from '../timeline/history.js' */

const shown = 40;
/** @param {string} text */
const name = text => h('b', {}, text);

// events yields a time, a tone, a sign and a way to get the words, which only those that are shown need.
/** @param {History} history @returns {Generator<[number, string, string, () => Child]>} */
function* events(history) {
  for (const w of history.workers) {
    const { ready } = w;
    if (ready) yield [ready, 'good', '✓', () => [name(w.model), ` loaded in ${duration(ready - w.from)}`]];
    for (const { sleep, from, waking, to } of w.freezes ?? []) {
      if (sleep) yield [from, '', '☾', () => [name(w.model), ' went to sleep']];
      if (waking && to && to !== w.to) yield [to, 'good', '✓', () => [name(w.model), ` woke in ${duration(to - waking)}`]];
    }
    if (w.to && w.reason) {
      const { code, message } = w.reason;
      yield [w.to, stopTone(code), '✕', () => [name(w.model), code === 'evicted' ? ' was evicted' : ` stopped (${spaced(code)})`, h('span', { class: 'dim' }, `: ${message}`)]];
    }
  }
  for (const { at, request: r, by, freeze, back, lost } of history.cuts) {
    const what = () => [name(r.model), `’s ${r.class} request`];
    const frozen = freeze && !freeze.sleep;
    yield [at, by ? tone(by.class) : '', frozen ? '❄' : '‖', () => [by && [name(by.model), ' cut in: '], what(), frozen ? ' was frozen' : lost === undefined ? ' was paused' : ' was stopped']];
    if (!back) continue;
    if (lost === undefined) yield [back, tone(r.class), '▸', () => [what(), ` resumed after ${duration(back - at)}`]];
    else yield [back, 'unknown', '↺', () => [what(), ` started again after ${duration(back - at)}; ${duration(lost)} of work was lost`]];
  }
  for (const r of history.requests) {
    const { outcome } = r;
    if (r.to && outcome && outcome !== 'answered' && outcome !== 'abandoned') yield [r.to, 'bad', '!', () => ['A request to ', name(r.model), ` failed: ${spaced(outcome)}`]];
  }
}

export function storyPanel() {
  const body = h('div');
  /** @param {History} history */
  function update(history) {
    const latest = [...events(history)].reverse().sort((a, b) => b[0] - a[0]).slice(0, shown);
    patch(body, latest.length === 0 ? empty('Loads, evictions and interruptions are told here.') : h('ol', scroller('Events', 'story'),
      latest.map(([at, colour, sign, words]) => h('li', { class: colour, 'data-key': `${at} ${sign}` },
        h('time', { class: 'dim small' }, clock(at)), h('span', { class: 'sign', 'aria-hidden': 'true' }, sign), h('span', {}, words())))));
  }
  return { element: card('What happened', '', null, body), update };
}
