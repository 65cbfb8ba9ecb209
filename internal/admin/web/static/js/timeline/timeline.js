// The timeline: its lanes, the stretch of time that is in view, and the details of one item.
import { card, empty, h, patch } from '../dom.js';
import { count, duration } from '../words.js';
import { describe } from './details.js';
import { boxOf, drawAxis, legend } from './draw.js';
import { end } from './history.js';
import { Lane } from './lane.js';
import { pack } from './layout.js';
import { Pen, readPalette } from './pen.js';
/** @import { History } from './history.js' */

const spans = [5, 10, 30, 60, 120, 300, 900, 3600].map(s => s * 1000);
const ahead = 24; // pixels to the right of now
const fewLanes = 8; // unused models fill up to so many
const calm = matchMedia('(prefers-reduced-motion: reduce)');

export class Timeline {
  /** @type {Map<string, Lane>} */
  #lanes = new Map();
  #span = 30_000;
  /** @type {number | undefined} */
  #paused; // the time at the right, while that is not now
  #stale = true;
  #showAll = false;
  /** @type {Api.Model[]} */
  #models = [];
  /** @type {Lane | undefined} */
  #chosen;
  /** @type {{ name: string, paint: (pen: Pen, box: Box) => void, canvas: HTMLCanvasElement }[]} */
  #swatches = [];
  #swatchesStale = true;

  /** @param {History} history @param {Api.Class[]} classes @param {AbortSignal} signal */
  constructor(history, classes, signal) {
    this.history = history;
    /** @type {(text: string, label: string | false, onclick: () => void) => HTMLButtonElement} */
    const button = (text, label, onclick) => h('button', { type: 'button', 'aria-label': label, title: label, onclick }, text);
    this.axis = h('canvas', { 'aria-hidden': 'true' });
    this.list = h('div', { class: 'lanes', onkeydown: event => this.#press(event), onpointermove: event => this.#drag(event) });
    this.nothing = h('div', { hidden: true }, empty('There is no model yet. Pull one on the page Models, and it appears here.'));
    this.more = h('button', { type: 'button', class: 'more', hidden: true, onclick: () => { this.#showAll = !this.#showAll; this.update(this.#models); } });
    this.zoom = h('output', { 'aria-label': 'Time in view' }, duration(this.#span));
    this.pause = button('Pause', false, () => this.#hold(this.#paused ? undefined : history.now));
    this.details = h('div', { class: 'details', 'aria-hidden': 'true' });
    this.spoken = h('div', { class: 'unseen', role: 'status' });
    this.legend = h('ul', { class: 'legend', 'aria-label': 'Legend' });
    this.element = card('Timeline', 'timeline', [
      button('‹', 'Earlier', () => this.#pan(-this.#span / 3)), button('›', 'Later', () => this.#pan(this.#span / 3)),
      button('−', 'Zoom out', () => this.#zoom(1)), this.zoom, button('+', 'Zoom in', () => this.#zoom(-1)), this.pause,
    ],
    h('div', {}, h('div', { class: 'axis' }, this.axis), this.list, this.more, this.nothing, this.details),
    this.legend,
    h('p', { id: 'timeline-keys', class: 'unseen' }, 'Left and right choose a worker or a request; with Shift they move in time. Plus and minus zoom. Space pauses.'),
    this.spoken);
    this.showLegend(classes);
    this.#animate(signal);
  }

  /** @param {Api.Class[]} classes */
  showLegend(classes) {
    this.#swatches = legend(classes).map(([name, paint]) => ({ name, paint, canvas: h('canvas', { 'aria-hidden': 'true' }) }));
    this.legend.replaceChildren(...this.#swatches.map(s => h('li', {}, s.canvas, s.name)));
    this.#swatchesStale = true;
  }

  // update takes the models' status, and whatever the history has learned.
  /** @param {Api.Model[]} models */
  update(models) {
    if (this.#lanes.size === 0) this.#fit();
    this.#models = models;
    const names = new Set(this.#fold(models).map(m => m.name)), since = (this.#paused ?? this.history.now) - this.#span;
    for (const [name, lane] of this.history.lanes) if (lane.workers.some(w => end(w) > since)) names.add(name);
    for (const [name, lane] of this.#lanes) {
      if (names.has(name)) continue;
      lane.element.remove();
      this.#lanes.delete(name);
    }
    for (const [i, name] of [...names].entries()) {
      const lane = this.#lanes.get(name) ?? new Lane(name, (...choice) => this.#choose(...choice));
      this.#lanes.set(name, lane);
      if (this.list.children[i] !== lane.element) this.list.insertBefore(lane.element, this.list.children[i] ?? null);
      lane.show(models.find(m => m.name === name));
      lane.groups = pack(this.history.lane(name), this.history.priority);
    }
    this.nothing.hidden = names.size > 0;
    this.#stale = true;
  }

  // fold leaves out unused models, where so many would push the others and the queue off the screen.
  /** @param {Api.Model[]} models */
  #fold(models) {
    const unused = models.filter(m => m.state === 'unloaded' && m.waiting === 0 && !this.history.lanes.has(m.name));
    const folded = unused.slice(Math.max(fewLanes - (models.length - unused.length), 0));
    this.more.hidden = folded.length === 0;
    patch(this.more, `${this.#showAll ? 'Hide' : 'Show'} ${count(folded.length, 'unused model')}`);
    return this.#showAll ? models : models.filter(m => !folded.includes(m));
  }

  // fit opens the view wide enough for the last few requests, if they are recent.
  #fit() {
    const { now, requests } = this.history, first = requests.slice(-8).find(r => now - r.from < 900_000);
    while (first && this.#span < now - first.from) this.#zoom(1);
  }

  /** @param {Lane} lane @param {Past.Item} [item] @param {boolean} [spoken] */
  #choose(lane, item, spoken) {
    if (!item && !spoken && lane !== this.#chosen) return;
    for (const other of this.#lanes.values()) other.chosen = other === lane ? item?.id : undefined;
    if (spoken) patch(this.spoken, item ? describe(item, this.history.now) : 'Nothing in view.');
    this.#chosen = lane;
    this.#stale = true;
  }

  /** @param {number | undefined} time */
  #hold(time) {
    this.#paused = time;
    this.pause.textContent = time ? 'Go live' : 'Pause';
    this.pause.classList.toggle('primary', Boolean(time));
    this.#stale = true;
  }

  /** @param {number} ms */
  #pan(ms) {
    const to = (this.#paused ?? this.history.now) + ms;
    this.#hold(to < this.history.now ? to : undefined);
  }

  /** @param {number} by */
  #zoom(by) {
    this.#span = spans[spans.indexOf(this.#span) + by] ?? this.#span;
    this.zoom.textContent = duration(this.#span);
    this.#stale = true;
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (!(event.target instanceof HTMLCanvasElement) || event.ctrlKey || event.metaKey || event.altKey) return;
    const zoom = { '-': 1, '+': -1, '=': -1 }[event.key], pan = event.shiftKey && { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (zoom) this.#zoom(zoom);
    else if (pan) this.#pan(pan * this.#span / 3);
    else if (event.key === ' ') this.pause.click();
    else return;
    event.preventDefault();
  }

  /** @param {PointerEvent} event */
  #drag(event) {
    if (event.target instanceof HTMLCanvasElement && event.buttons === 1 && event.movementX) this.#pan(-event.movementX / this.axis.clientWidth * this.#span);
  }

  // animate draws when something has changed or time has moved by a pixel, and spends at most a fifth of the time on it.
  /** @param {AbortSignal} signal */
  #animate(signal) {
    let drawn = 0, rested = 0, width = 0;
    const frame = () => {
      if (signal.aborted) return;
      setTimeout(frame, 33); // an animation frame would keep the browser busy even when nothing is drawn
      if (document.hidden) return;
      const time = performance.now();
      if (readPalette() || width !== this.axis.clientWidth || this.#swatchesStale) {
        this.#swatches.forEach(s => s.paint(new Pen(s.canvas, 26, 14), { x: 1, y: 1, w: 24, h: 12 }));
        this.#swatchesStale = false;
        this.#stale = true;
      }
      width = this.axis.clientWidth;
      const moved = !this.#paused && !calm.matches && time - drawn > this.#span / width;
      if (width <= ahead || time < rested || !(this.#stale || moved)) return;
      this.#draw(width);
      [drawn, rested, this.#stale] = [time, time + 5 * (performance.now() - time), false];
    };
    setTimeout(frame);
  }

  /** @param {number} width */
  #draw(width) {
    const now = this.history.now, right = this.#paused ?? now;
    const view = { from: right - this.#span, to: right + this.#span * ahead / (width - ahead), now, width };
    const causes = this.history.cuts.flatMap(({ by }) => by && by.from < view.to && end(by) > view.from ? by : []);
    const bands = [...new Map(causes.map(by => [by.id, by])).values()];
    drawAxis(this.axis, view);
    let details;
    for (const lane of this.#lanes.values()) {
      const item = lane.draw(view, bands);
      if (item) details = { lane, item };
    }
    patch(this.details, details && describe(details.item, now));
    if (details) this.#place(details.lane.canvas.getBoundingClientRect(), boxOf(view, details.item, details.item.from, details.item.record.to));
  }

  // place puts the details below their item, or above it where there is no room, and always on the screen.
  /** @param {DOMRect} lane @param {Box} box */
  #place(lane, box) {
    const { offsetWidth: w, offsetHeight: tall } = this.details, below = lane.top + box.y + box.h + 8;
    this.details.style.left = `${Math.max(4, Math.min(lane.left + Math.max(box.x, 0), document.documentElement.clientWidth - w - 4))}px`;
    this.details.style.top = `${below + tall < innerHeight ? below : Math.max(4, lane.top + box.y - tall - 8)}px`;
  }
}
