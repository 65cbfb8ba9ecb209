// Draws the lanes and their axis.
import { classSign, clock, duration, spaced } from '../words.js';
import { end } from './history.js';
import { Pen, titled, tone } from './pen.js';

const steps = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800].map(s => s * 1000);
const quietStops = ['idle', 'unloaded', 'reconfigured', 'shutting_down'];

/** @param {string} code */
export const stopTone = code => quietStops.includes(code) ? 'dim' : 'bad';
/** @param {View} view @param {number} time */
const xOf = (view, time) => (time - view.from) / (view.to - view.from) * view.width;

// boxOf is at least wide enough to see, and ends just out of view, so that a long life costs no more than a short one.
/** @param {View} view @param {{ y: number, height: number }} item @param {number} from @param {number} [to] @returns {Box} */
export function boxOf(view, item, from, to) {
  const [x, right] = [from, Math.min(to ?? Infinity, view.now)].map(time => Math.min(Math.max(xOf(view, time), -20), view.width + 20));
  return { x, y: item.y, w: Math.max(right - x, 2), h: item.height };
}

/** @param {View} view */
function ticks(view) {
  const step = steps.find(ms => ms / (view.to - view.from) * view.width >= 90) ?? steps[steps.length - 1], all = [];
  for (let time = Math.ceil(view.from / step) * step; time < Math.min(view.to, view.now); time += step) all.push(time);
  return all;
}

/** @param {HTMLCanvasElement} canvas @param {View} view */
export function drawAxis(canvas, view) {
  const pen = new Pen(canvas, view.width, 20), now = xOf(view, view.now);
  for (const time of ticks(view)) {
    const x = xOf(view, time);
    if (x > 30 && x < now - 50) pen.label({ x: x - 31, y: 0, w: 66, h: 18 }, 'dim', clock(time));
  }
  pen.label({ x: now - 17, y: 0, w: 34, h: 18 }, 'ink', 'now');
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {View} view
 * @param {{ items: Past.Item[], height: number }} arranged
 * @param {Past.Request[]} cuts
 * @param {Past.Item} [chosen]
 */
export function drawLane(canvas, view, { items, height }, cuts, chosen) {
  const pen = new Pen(canvas, view.width, height), now = xOf(view, view.now);
  for (const time of ticks(view)) pen.line(xOf(view, time), 0, xOf(view, time), height, 'rule', 0.7);
  if (now < view.width) pen.fill({ x: now, y: 0, w: view.width - now, h: height }, 'sunk', 1, 0);
  // A band through every lane ties the work that gave way to the work that it gave way to.
  for (const by of cuts) {
    const band = boxOf(view, { y: 0, height }, by.from, by.to);
    pen.fill(band, tone(by.class), 0.07, 0);
    pen.line(band.x, 0, band.x, height, tone(by.class), 0.55);
  }
  for (const item of items) paint(pen, item, view);
  // The marks of stops come last, or a worker that is soon back would hide them.
  for (const item of items) {
    if (item.kind === 'worker' && item.record.to && item.record.reason) pen.stopped(boxOf(view, item, item.record.to), stopTone(item.record.reason.code));
  }
  const crowd = items.find(item => item.kind === 'crowd');
  if (crowd) pen.label(boxOf(view, crowd, crowd.from), 'ink', `up to ${crowd.peak.toLocaleString('en')} more a second`, `+${crowd.peak}`);
  pen.line(now, 0, now, height, 'dim', 0.8);
  if (chosen) {
    const { x, y, w, h } = boxOf(view, chosen, chosen.from, chosen.record.to);
    pen.outline({ x: x - 2, y: y - 2, w: w + 4, h: h + 4 }, 'ink', [], 2);
  }
}

/** @typedef {(from: number, to?: number) => Box} Boxer */

/** @param {Pen} pen @param {Past.Item} item @param {View} view */
function paint(pen, item, view) {
  /** @type {Boxer} */
  const box = (from, to) => boxOf(view, item, from, to);
  if (item.kind === 'worker') paintWorker(pen, item, box, view);
  else if (item.kind === 'request') paintRequest(pen, item, box, view);
  else paintCrowd(pen, item, box);
}

/** @param {Pen} pen @param {Past.Item & { kind: 'worker' }} item @param {Boxer} box @param {View} view */
function paintWorker(pen, { record: w, next }, box, view) {
  const loading = box(w.from, w.ready ?? w.to), freezes = w.freezes ?? [];
  if (w.ready) {
    pen.loaded(box(w.ready, w.to));
    pen.label(box(w.ready, freezes.find(f => end(f) > view.from)?.from ?? w.to), 'good', 'loaded');
  }
  pen.loading(loading);
  pen.label(loading, 'warn', `loading ${duration((w.ready ?? w.to ?? view.now) - w.from)}`, 'loading');
  for (const freeze of freezes.filter(f => end(f) > view.from)) {
    paintFreeze(pen, freeze, box(freeze.from, freeze.waking ?? freeze.to));
    if (freeze.waking) {
      const waking = box(freeze.waking, freeze.to);
      pen.loading(waking);
      pen.label(waking, 'warn', `waking ${duration((freeze.to ?? view.now) - freeze.waking)}`, 'waking');
    }
  }
  if (w.to && w.reason) {
    const after = box(w.to, next), code = `✕ ${spaced(w.reason.code)}`;
    if (after.x > 0) pen.label(after, stopTone(w.reason.code), `${code}: ${w.reason.message}`, `${code}: ${w.reason.message.split(/[,;]/)[0]}`, code, '✕');
  }
}

/** @param {Pen} pen @param {Past.Freeze} freeze @param {Box} box @param {Past.Request | false} [by] */
function paintFreeze(pen, { sleep }, box, by) {
  const [sign, word, colour] = sleep ? ['☾', 'asleep', 'ink'] : ['❄', 'frozen', 'ice'], text = `${sign} ${word}`;
  if (sleep) pen.asleep(box);
  else pen.frozen(box);
  pen.label(box, colour, by ? `${text} for ${by.model}` : text, text, sign);
}

/** @param {Pen} pen @param {Past.Item & { kind: 'request' }} item @param {Boxer} box @param {View} view */
function paintRequest(pen, { record: r, from, next }, box, view) {
  const began = r.turns[0]?.from ?? r.to;
  if (box(from, began).w > 2 || r.turns.length === 0) pen.waiting(box(from, began), r.class);
  for (const [i, turn] of r.turns.entries()) {
    const run = box(turn.from, turn.to), name = r.purpose ? `${classSign(r.class)} ${r.purpose}` : titled(r.class);
    const freezes = turn.freezes.filter(f => end(f) > view.from);
    pen.running(run, r.class);
    const [sign, again] = r.turns[i - 1]?.lost ? ['↺', 'started again'] : ['▸', 'resumed'];
    const texts = i === 0 ? [name, classSign(r.class)] : [`${name} · ${again}`, `${sign} ${again}`, sign];
    pen.label(box(turn.from, freezes[0]?.from ?? turn.to), 'on-class', ...texts);
    for (const freeze of freezes) {
      paintFreeze(pen, freeze, box(Math.max(freeze.from, turn.from), Math.min(end(freeze), end(turn))), freeze.by);
    }
    const back = r.turns[i + 1]?.from ?? r.to;
    if (turn.to && back !== turn.to) {
      const pause = box(turn.to, back), word = turn.lost ? 'stopped' : turn.interrupted ? 'paused' : 'waiting';
      pen.interrupted(pause, r.class);
      pen.label(pause, tone(r.class), turn.by ? `‖ ${word} for ${turn.by.model}` : `‖ ${word}`, `‖ ${word}`, '‖');
    }
  }
  if (r.to && r.outcome && r.outcome !== 'answered') {
    const after = box(r.to, next), colour = r.outcome === 'abandoned' ? 'dim' : 'bad';
    pen.stopped(after, colour);
    pen.label(after, colour, `✕ ${spaced(r.outcome)}`, '✕');
  }
}

/** @param {Pen} pen @param {Past.Item & { kind: 'crowd' }} item @param {Boxer} box */
function paintCrowd(pen, { record: c, peak }, box) {
  const { x, y, w, h } = box(c.from, c.to);
  for (const { n, colour, alpha } of [{ n: c.count, colour: tone(c.class), alpha: 0.45 }, { n: c.failed, colour: 'bad', alpha: 1 }]) {
    const tall = Math.max(h * n / peak, 2);
    if (n > 0) pen.fill({ x, y: y + h - tall, w: Math.max(w - 1, 1), h: tall }, colour, alpha, 1);
  }
}

/** @typedef {[name: string, paint: (pen: Pen, box: Box) => void]} Swatch */

/** @type {(c: Api.Class) => Swatch} */
const classSwatch = ({ name }) => [titled(name), (pen, box) => pen.running(box, name)];

// legend has a name and a way to draw each entry.
/** @type {(classes: Api.Class[]) => Swatch[]} */
export const legend = classes => [
  ...classes.map(classSwatch),
  ['waiting', (pen, box) => pen.waiting(box)],
  ['paused', (pen, box) => pen.interrupted(box)],
  ['loading', (pen, box) => pen.loading(box)],
  ['loaded', (pen, box) => pen.loaded(box)],
  ['frozen', (pen, box) => pen.frozen(box)],
  ['asleep', (pen, box) => { pen.asleep(box); pen.label(box, 'ink', '☾'); }],
  ['evicted', (pen, box) => { pen.loaded({ ...box, w: 18 }); pen.stopped({ ...box, x: 18 }, 'bad'); }],
];
