// Talks to the server. The key goes in a header, and is kept only for as long as the tab.

// remembered is a stored text. A browser may forbid storage; the text then lasts until the next reload.
export function remembered(storage, name) {
  let value = '';
  try { value = window[storage].getItem(name) ?? ''; } catch { /* forbidden */ }
  return {
    get: () => value,
    set(text) {
      value = text;
      try { window[storage].setItem(name, text); } catch { /* forbidden */ }
    },
  };
}

export const key = remembered('sessionStorage', 'drayman.key');

// Refusal is an answer of drayman's. Any other error means that it could not be reached.
export class Refusal extends Error {
  constructor(status, { code, message }) {
    super(message);
    Object.assign(this, { status, code });
  }
}

// send takes a path without its first slash, so that the dashboard works below a proxy's prefix.
export async function send(path, { headers, ...rest } = {}) {
  // A header carries bytes, and a key may be any text.
  const secret = String.fromCharCode(...new TextEncoder().encode(key.get()));
  const reply = await fetch(`../${path}`, { ...rest, cache: 'no-store', headers: { ...headers, ...(secret && { 'X-Api-Key': secret }) } });
  if (reply.ok) return reply;
  const { error } = await reply.json().catch(() => ({}));
  if (error?.message && error.code !== 'shutting_down') throw new Refusal(reply.status, error);
  throw new Error(error?.message ?? `the server answered ${reply.status}`);
}

export const own = (path, query) => `drayman/v1/${path}${query ? `?${new URLSearchParams(query)}` : ''}`;
export const get = async (path, signal) => (await send(path, { signal })).json();
export const post = async path => (await send(path, { method: 'POST' })).json();

// lines yields a reply's lines as they arrive.
export async function* lines(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ''; ;) {
    const { done, value } = await reader.read();
    if (done) return;
    const whole = (rest + value).split('\n');
    rest = whole.pop();
    yield* whole;
  }
}

export const sleep = ms => new Promise(wake => setTimeout(wake, ms));

// link tells the frame of 'up', 'down' and 'refused'.
export const link = new EventTarget();

const patience = 10_000;

// poll repeats a step until the signal. It rests while the tab is hidden or the step is not wanted, and for four times
// as long as the step took, so that a busy server or browser is asked less often.
// A refusal that no other key would mend goes to onRefusal.
export async function poll(signal, every, step, onRefusal, wanted = () => true) {
  while (!signal.aborted) {
    const began = performance.now();
    try {
      await step(AbortSignal.any([signal, AbortSignal.timeout(patience)]));
      link.dispatchEvent(new Event('up'));
    } catch (error) {
      if (signal.aborted) return;
      if (error.status === 401 || error.status === 403) link.dispatchEvent(new Event('refused'));
      else if (error instanceof Refusal && onRefusal) onRefusal(error);
      else link.dispatchEvent(new CustomEvent('down', { detail: error }));
    }
    await sleep(Math.max(every, Math.min(4 * (performance.now() - began), 5000)));
    while ((document.hidden || !wanted()) && !signal.aborted) await sleep(250);
  }
}
