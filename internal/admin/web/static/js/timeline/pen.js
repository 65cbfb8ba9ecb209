// The timeline's shapes, which the legend draws too. Each state has a pattern or a sign as well as a colour.
import { classIndex, classSign } from '../words.js';

const colourNames = ['card', 'sunk', 'ink', 'dim', 'rule', 'on-class', 'good', 'bad', 'warn', 'ice', 'class-0', 'class-1', 'class-2', 'class-3'];
/** @type {Record<string, string>} */
let palette = {};

// readPalette resolves the style sheet's colours, and reports whether the theme has changed.
export function readPalette() {
  const style = getComputedStyle(document.body);
  if (palette.ink === style.color) return false;
  const probe = document.body.appendChild(document.createElement('span'));
  palette = { font: style.fontFamily };
  for (const name of colourNames) {
    probe.style.color = `var(--${name})`;
    palette[name] = getComputedStyle(probe).color;
  }
  probe.remove();
  return true;
}

// Pen draws in CSS pixels, and takes colours by their names in the style sheet.
export class Pen {
  /** @param {HTMLCanvasElement} canvas @param {number} width @param {number} height */
  constructor(canvas, width, height) {
    const [w, h] = [width, height].map(n => Math.round(n * devicePixelRatio));
    if (canvas.width !== w || canvas.height !== h) Object.assign(canvas, { width: w, height: h });
    canvas.style.height = `${height}px`;
    this.width = width;
    this.c = /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));
    this.c.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    this.c.clearRect(0, 0, width, height);
  }

  /** @param {string} colour */
  #ink(colour, alpha = 1) {
    Object.assign(this.c, { fillStyle: palette[colour], strokeStyle: palette[colour], globalAlpha: alpha });
  }

  /** @param {Box} box @param {number | number[]} radius */
  #trace({ x, y, w, h }, radius) {
    this.c.beginPath();
    this.c.roundRect(x, y, w, h, radius);
  }

  /** @param {Box} box @param {string} colour @param {number} alpha @param {number | number[]} radius */
  fill(box, colour, alpha = 1, radius = 4) {
    this.#ink(colour, alpha);
    this.#trace(box, radius);
    this.c.fill();
  }

  /** @param {Box} box @param {string} colour @param {number[]} dash */
  outline(box, colour, dash = [], width = 1.25) {
    this.#ink(colour);
    this.#trace(box, 4);
    this.#stroke(dash, width);
  }

  /**
   * @param {number} x0
   * @param {number} y0
   * @param {number} x1
   * @param {number} y1
   * @param {string} colour
   * @param {number} alpha
   * @param {number[]} dash
   */
  line(x0, y0, x1, y1, colour, alpha = 1, dash = [], width = 1) {
    this.#ink(colour, alpha);
    this.c.beginPath();
    this.c.moveTo(x0, y0);
    this.c.lineTo(x1, y1);
    this.#stroke(dash, width);
  }

  /** @param {number[]} dash @param {number} width */
  #stroke(dash, width) {
    this.c.lineWidth = width;
    this.c.setLineDash(dash);
    this.c.stroke();
  }

  /** @param {Box} box @param {string} colour @param {number[]} slants */
  #hatch(box, colour, slants) {
    this.fill(box, 'card');
    this.fill(box, colour, 0.14);
    this.c.save();
    this.c.clip();
    for (const slant of slants) {
      for (let x = box.x - box.h; x < box.x + box.w + box.h; x += 8) this.line(x, box.y + box.h, x + slant * box.h, box.y, colour, 0.24, [], 2 / slants.length);
    }
    this.c.restore();
  }

  // label writes the first of the texts that fits the part of the box that is in view.
  /** @param {Box} box @param {string} colour @param {...string} texts */
  label(box, colour, ...texts) {
    const left = Math.max(box.x, 0), room = Math.min(box.x + box.w, this.width) - left;
    if (room < 14) return;
    this.c.font = `600 11.5px ${palette.font}`;
    this.c.textBaseline = 'middle';
    for (const text of texts) {
      const spare = room - this.c.measureText(text).width;
      if (spare < 6) continue;
      this.#ink(colour);
      return this.c.fillText(text, left + Math.min(8, spare / 2), box.y + box.h / 2 + 0.5);
    }
  }

  /** @param {Box} box */
  loading(box) { this.#hatch(box, 'warn', [1]); }

  /** @param {Box} box */
  loaded(box) { this.fill(box, 'good', 0.16); }

  /** @param {Box} box */
  frozen(box) { this.#hatch(box, 'ice', [1, -1]); }

  /** @param {Box} box */
  asleep(box) {
    this.fill(box, 'card');
    this.fill(box, 'dim', 0.14);
  }

  /** @param {Box} box @param {string} colour */
  stopped(box, colour) { this.fill({ ...box, w: 3 }, colour, 1, 1); }

  /** @param {Box} box @param {string} [name] */
  waiting({ x, y, w, h }, name) {
    this.line(x, y + h / 2, x + w, y + h / 2, tone(name), 0.9, [2, 3], 2);
    this.line(x + 1, y + h / 4, x + 1, y + h * 3 / 4, tone(name), 0.9, [], 2);
  }

  /** @param {Box} box @param {string} name */
  running(box, name) {
    this.fill(box, tone(name), 1, [[box.h / 2], [3], [box.h / 2, 0], [0, box.h / 2]][classIndex(name)]);
  }

  /** @param {Box} box @param {string} [name] */
  interrupted(box, name) {
    this.fill(box, tone(name), 0.09);
    this.outline({ ...box, y: box.y + 0.5, h: box.h - 1 }, tone(name), [4, 3]);
  }
}

/** @param {string} [name] */
export const tone = name => name ? `class-${classIndex(name)}` : 'dim';
/** @param {string} name */
export const titled = name => `${classSign(name)} ${name}`;
