// How figures, classes and states are written.
import { h } from './dom.js';

/** @param {number} ms */
export const duration = ms => spell(ms).replaceAll(' ', '\u00a0');

/** @param {number} ms */
function spell(ms) {
  if (ms < 999.5) return `${Math.round(Math.max(ms, 0))} ms`;
  if (ms < 9950) return `${+(ms / 1000).toFixed(1)} s`;
  const seconds = Math.round(ms / 1000), minutes = Math.round(ms / 60_000);
  /** @type {(large: number, unit: string, small: number, smallUnit: string) => string} */
  const both = (large, unit, small, smallUnit) => `${large} ${unit}${small ? ` ${small} ${smallUnit}` : ''}`;
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return both(Math.floor(seconds / 60), 'min', seconds % 60, 's');
  return both(Math.floor(minutes / 60), 'h', minutes % 60, 'min');
}

/** @param {number} n */
export function bytes(n) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB'];
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), units.length - 1);
  const value = n / 1024 ** power;
  return `${+value.toFixed(value < 100 ? 1 : 0)} ${units[power]}`;
}

/** @param {number} n @param {string} noun */
export const count = (n, noun) => `${n.toLocaleString('en')} ${noun}${n === 1 ? '' : 's'}`;

const clockFormat = new Intl.DateTimeFormat(undefined, { timeStyle: 'medium', hourCycle: 'h23' });
const dateFormat = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'short', hourCycle: 'h23' });
/** @param {number | string} time */
export const clock = time => clockFormat.format(new Date(time));
/** @param {number | string} time */
export const date = time => dateFormat.format(new Date(time));

/** @param {string} code */
export const spaced = code => code.replaceAll('_', ' ');

// A class has a sign and a shape as well as a colour. Those that a user adds share the last.
const builtIn = ['interactive', 'batch', 'background'];
/** @param {string} name */
export const classIndex = name => builtIn.includes(name) ? builtIn.indexOf(name) : builtIn.length;
/** @param {string} name */
export const classSign = name => '●■▲◆'[classIndex(name)];
/** @param {string} name */
export const classTag = name => tag(`class-${classIndex(name)}`, classSign(name), name);

/** @param {string} tone @param {string} sign @param {string} text */
const tag = (tone, sign, text) => h('span', { class: `tag ${tone}` }, h('span', { 'aria-hidden': 'true' }, `${sign} `), text);

const looks = [
  ['good', '▸', 'running'], ['good', '✓', 'ready done pass ok up serving'], ['ice', '❄', 'frozen'], ['', '☾', 'sleeping'],
  ['unknown', '◐', 'loading waking preparing starting draining stopping'], ['unknown', '‖', 'drained'], ['unknown', '!', 'warning'], ['unknown', '?', 'unknown'],
  ['bad', '✗', 'unavailable error expired fail critical unreadable down lost'],
];

/** @param {string} state */
export function look(state) {
  const [tone, sign] = looks.find(([, , states]) => states.split(' ').includes(state)) ?? ['', '○'];
  return { tone, sign };
}

/** @param {string} state */
export const stateTag = state => tag(look(state).tone, look(state).sign, state);

/** An ETA, with its bound if it has one. It says so if it is only a guess. @param {number} ms @param {boolean} [guess] @param {number} [bound] */
export const eta = (ms, guess, bound) => duration(ms) + (bound && bound > ms ? `, up to ${duration(bound)}` : '') + (guess ? ' (a guess)' : '');

/** When a request or a job will be done, unless the server doubts its own figure. @param {Api.Queued | Api.Job} work */
export function timeLeft({ eta_ms: ms, eta_guess: guess, eta_bound_ms: bound, eta_doubt: doubt }) {
  if (doubt) return doubt === 'unknown' ? 'time unknown' : doubt;
  return ms ? `done in ${eta(ms, guess, bound)}` : 'due now';
}
