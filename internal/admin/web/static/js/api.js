// Talks to the server. The key goes in a header, and is kept only for as long as the tab.

// remembered is a stored text. A browser may forbid storage; the text then lasts until the next reload.
/** @param {'sessionStorage' | 'localStorage'} storage @param {string} name */
export function remembered(storage, name) {
  let value = '';
  try { value = window[storage].getItem(name) ?? ''; } catch { /* forbidden */ }
  return {
    get: () => value,
    /** @param {string} text */
    set(text) {
      value = text;
      try { window[storage].setItem(name, text); } catch { /* forbidden */ }
    },
  };
}

export const key = remembered('sessionStorage', 'drayman.key');

// plain puts quotation marks in place of the backticks that the server's messages have round settings and commands.
/** @param {string} text */
export const plain = text => text.replaceAll(/`([^`\n]+)`/g, '“$1”');

// These fields of the server's JSON are sentences for people.
const sentences = new Set(['message', 'error', 'config_error', 'state_error', 'warning', 'why', 'unknown', 'text', 'problem', 'note', 'disk_refusal']);

/** @param {string} json */
export const parse = json => JSON.parse(json, (name, value) => typeof value === 'string' && sentences.has(name) ? plain(value) : value);

// Refusal is an answer of drayman's. Any other error means that it could not be reached.
export class Refusal extends Error {
  /** @param {number} status @param {Api.Reason} reason */
  constructor(status, { code, message }) {
    super(message);
    this.code = code;
    this.status = status;
  }
}

// messageOf never repeats the browser's own words for a broken connection, such as "Failed to fetch".
/** @param {unknown} error */
export function messageOf(error) {
  if (error instanceof TypeError || error instanceof DOMException) return 'drayman does not answer';
  return error instanceof Error ? error.message : String(error);
}

// send takes a path without its first slash, so that the dashboard works below a proxy's prefix.
/** @param {string} path @param {RequestInit & { headers?: Record<string, string> }} options */
export async function send(path, { headers, ...rest } = {}) {
  // A header carries bytes, and a key may be any text.
  const secret = String.fromCharCode(...new TextEncoder().encode(key.get()));
  const reply = await fetch(`../${path}`, { ...rest, cache: 'no-store', headers: { ...headers, ...(secret && { 'X-Api-Key': secret }) } });
  if (reply.ok) return reply;
  /** @type {{ error?: Api.Reason }} */
  const { error } = await reply.text().then(parse).catch(() => ({}));
  if (error?.message && error.code !== 'shutting_down') throw new Refusal(reply.status, error);
  throw new Error(`drayman does not answer (${error ? 'it is shutting down' : `status ${reply.status}`})`);
}

/** @typedef {Record<string, string> | URLSearchParams} Query */

/** @param {string} path @param {Query} [query] */
export const own = (path, query) => `drayman/v1/${path}${query ? `?${new URLSearchParams(query)}` : ''}`;

/** @type {<Route extends keyof Api.Replies>(route: Route, signal: AbortSignal, query?: Query) => Promise<Api.Replies[Route]>} */
export const get = async (route, signal, query) => parse(await (await send(own(route, query), { signal })).text());

/** @type {(path: string) => Promise<unknown>} */
export const post = async path => parse(await (await send(own(path), { method: 'POST' }).finally(hurry)).text());

// lines yields a reply's lines as they arrive.
/** @param {Response} reply */
export async function* lines(reply) {
  if (!reply.body) return;
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ''; ;) {
    const { done, value } = await reader.read();
    if (done) return;
    const whole = (rest + value).split('\n');
    rest = whole.pop() ?? '';
    yield* whole;
  }
}

/** @type {Set<() => void>} */
const sleepers = new Set();

/** @type {(ms: number) => Promise<void>} */
export const sleep = ms => new Promise(resolve => {
  const timer = setTimeout(wake, ms);
  sleepers.add(wake);
  function wake() {
    clearTimeout(timer);
    sleepers.delete(wake);
    resolve();
  }
});

// hurry ends every sleep, so that what the user has just done shows at once.
export const hurry = () => sleepers.forEach(wake => wake());

// link is how the frame hears of each poll. The frame sends the event "session" on it when the session has changed.
/** @type {EventTarget & { up(): void, down(error: unknown): void, refused(): void }} */
export const link = Object.assign(new EventTarget(), { up() {}, down() {}, refused() {} });

const patience = 10_000;

// poll repeats a step until the signal. It rests while the tab is hidden or the step is not wanted, and for four times
// as long as the step took, so that a busy server or browser is asked less often.
// A refusal that no other key would mend goes to onRefusal.
/**
 * @param {AbortSignal} signal
 * @param {number} every
 * @param {(until: AbortSignal) => Promise<void>} step
 * @param {(error: Refusal) => void} [onRefusal]
 * @param {() => boolean} wanted
 */
export async function poll(signal, every, step, onRefusal, wanted = () => true) {
  while (!signal.aborted) {
    const began = performance.now();
    try {
      await step(AbortSignal.any([signal, AbortSignal.timeout(patience)]));
      link.up();
    } catch (error) {
      if (signal.aborted) return;
      if (error instanceof Refusal && (error.status === 401 || error.status === 403)) link.refused();
      else if (error instanceof Refusal && onRefusal) onRefusal(error);
      else link.down(error);
    }
    await sleep(Math.max(every, Math.min(4 * (performance.now() - began), 5000)));
    while ((document.hidden || !wanted()) && !signal.aborted) await sleep(250);
  }
}
