// One model's lane: its name, state and button, and a canvas that the pointer and the keys can explore.
import { Refusal, post } from '../api.js';
import { action, h, patch } from '../dom.js';
import { bytes, stateTag } from '../words.js';
import { boxOf, drawLane } from './draw.js';
import { arrange } from './layout.js';

/** @type {Record<string, ((at: number) => number) | undefined>} */
const moves = { ArrowLeft: i => i - 1, ArrowRight: i => i + 1, Home: () => 0, End: () => Infinity };

export class Lane {
  /** @type {Past.Group[]} */
  groups = [];
  /** @type {Past.Item[]} */
  items = [];
  /** @type {View | undefined} */
  view;
  /** @type {string | undefined} */
  chosen; // an item's id
  #loading = false; // this page has asked for a load, which may still wait for room

  // choose is called with the item to describe, or with none, and with whether a key chose it.
  /** @param {string} name @param {(lane: Lane, item?: Past.Item, spoken?: boolean) => void} choose */
  constructor(name, choose) {
    this.name = name;
    this.label = h('div', { class: 'lane-label' });
    /** @type {HTMLCanvasElement} */
    this.canvas = h('canvas', {
      tabindex: 0, role: 'application', 'aria-label': `Timeline of ${name}`, 'aria-describedby': 'timeline-keys',
      onpointermove: event => choose(this, this.#at(event)),
      onclick: event => choose(this, this.#at(event)),
      onpointerleave: event => event.pointerType === 'mouse' && choose(this),
      onfocus: () => this.canvas.matches(':focus-visible') && choose(this, this.#inOrder().at(-1), true),
      onblur: () => choose(this),
      onkeydown: event => {
        if (event.key === 'Escape') choose(this);
        const move = moves[event.key];
        if (!move || event.shiftKey || event.altKey) return;
        event.preventDefault();
        const all = this.#inOrder(), at = all.findIndex(item => item.id === this.chosen);
        choose(this, all[Math.max(0, Math.min(move(at < 0 ? all.length : at), all.length - 1))], true);
      },
    });
    this.element = h('div', { class: 'lane' }, this.label, this.canvas);
  }

  #inOrder() {
    return this.items.toSorted((a, b) => a.from - b.from || b.y - a.y);
  }

  /** @param {MouseEvent} event */
  #at({ offsetX: x, offsetY: y }) {
    const slack = 4, { view } = this;
    return view && this.items.findLast(item => {
      const box = boxOf(view, item, item.from, item.record.to);
      return x >= box.x - slack && x <= box.x + box.w + slack && y >= box.y && y <= box.y + box.h;
    });
  }

  // show takes the model's status. One that has left the configuration has none.
  /** @param {Api.Model | undefined} model */
  show(model) {
    const memory = model?.state === 'sleeping' ? model.workers[0].memory_bytes : model?.memory_bytes;
    const size = Object.values(memory ?? {}).reduce((a, b) => a + b, 0);
    const state = model?.state === 'ready' && model.running > 0 ? 'running' : model?.state ?? 'gone';
    const notes = [size > 0 && bytes(size), model?.pinned ? 'pinned' : model?.hot && 'hot', model?.waiting && `${model.waiting.toLocaleString('en')} waiting`];
    patch(this.label,
      h('h3', {}, this.name),
      model && this.#button(model.workers.length > 0 || model.state === 'preparing' || this.#loading),
      h('p', { class: 'small dim' }, stateTag(state), ' ', notes.filter(Boolean).join(' · ')),
      state === 'unavailable' && h('p', { class: 'small dim' }, model?.reason?.message));
  }

  /** @param {boolean} loaded */
  #button(loaded) {
    return loaded ? action('Unload', this.name, () => this.#change('unload')) : action('Load', this.name, () => this.#load());
  }

  async #load() {
    this.#loading = true;
    try {
      return await this.#change('load');
    } catch (error) {
      if (error instanceof Refusal && error.code === 'canceled') return ''; // by Unload, which reports for both
      throw error;
    } finally {
      this.#loading = false;
    }
  }

  /** @param {'load' | 'unload'} verb */
  async #change(verb) {
    const after = /** @type {Api.Model} */ (await post(`models/${encodeURIComponent(this.name)}/${verb}`));
    if (verb === 'unload' && after.waiting + after.running > 0) return `${this.name} was unloaded, and is loaded again for the requests that wait for it.`;
    return `${this.name} is ${after.state}.`;
  }

  // draw returns the chosen item, if it is still in view.
  /** @param {View} view @param {Past.Request[]} cuts */
  draw(view, cuts) {
    const arranged = arrange(this.groups, view), chosen = arranged.items.find(item => item.id === this.chosen);
    [this.view, this.items] = [view, arranged.items];
    const beside = this.canvas.offsetLeft > this.label.offsetLeft;
    if (beside) arranged.height = Math.max(arranged.height, this.label.offsetHeight);
    drawLane(this.canvas, view, arranged, cuts, chosen);
    return chosen;
  }
}
