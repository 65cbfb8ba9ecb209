// The playground's conversation. It belongs to the browser's tab and not to a page: a reply goes on streaming while
// another page is shown, and what was said outlasts a reload.
import { hurry, lines, messageOf, plain, remembered, send } from '../api.js';

const stored = remembered('sessionStorage', 'drayman.conversation');

// stream fills in the turn as the reply arrives.
/** @param {Turn} turn @param {Api.Message[]} messages @param {AbortSignal} signal @param {() => void} onText */
async function stream(turn, messages, signal, onText) {
  const began = performance.now();
  const reply = await send('v1/chat/completions', {
    method: 'POST', signal, headers: { 'Content-Type': 'application/json', 'X-Drayman-Class': turn.class },
    body: JSON.stringify({ model: turn.model, messages, stream: true, stream_options: { include_usage: true } }),
  });
  turn.promised = Number(reply.headers.get('X-Drayman-Eta-Ms'));
  turn.bound = Number(reply.headers.get('X-Drayman-Eta-Bound-Ms'));
  turn.guess = reply.headers.has('X-Drayman-Eta-Guess');
  for await (const line of lines(reply)) {
    if (!line.startsWith('data:')) continue;
    const data = line.slice('data:'.length).trim();
    if (data === '[DONE]') return void (turn.took = performance.now() - began);
    const { error, usage, choices } = /** @type {Api.Chunk} */ (JSON.parse(data)), delta = choices?.[0]?.delta ?? {};
    if (error) throw new Error(plain(error.message));
    turn.tokens = usage?.completion_tokens ?? turn.tokens;
    turn.finish = choices?.[0]?.finish_reason ?? turn.finish;
    if (!delta.content && !delta.reasoning_content) continue;
    turn.first ??= performance.now() - began;
    turn.answer += delta.content ?? '';
    turn.thought += delta.reasoning_content ?? '';
    onText();
  }
  throw new Error('the answer broke off');
}

class Conversation {
  /** @type {Turn[]} */
  turns = [];
  // These are what the form holds. The class is empty while it follows the model.
  draft = '';
  model = '';
  class = '';
  /** @type {AbortController | undefined} */
  #running;
  onChange = () => {};

  constructor() {
    Object.assign(this, JSON.parse(stored.get() || '{}'));
    for (const turn of this.turns) turn.stopped ||= !turn.took && !turn.error; // a reload ends a stream
  }

  get busy() {
    return this.#running !== undefined;
  }

  save() {
    stored.set(JSON.stringify(this));
  }

  // send asks the draft, and returns when the reply has ended.
  /** @param {string} model @param {string} className */
  async send(model, className) {
    /** @type {Turn} */
    const turn = { question: this.draft, model, class: className, thought: '', answer: '' };
    const messages = this.turns.filter(t => t.answer).flatMap(t => [{ role: 'user', content: t.question }, { role: 'assistant', content: t.answer }]);
    const running = new AbortController();
    this.turns.push(turn);
    this.draft = '';
    this.#running = running;
    this.onChange();
    try {
      await stream(turn, [...messages, { role: 'user', content: turn.question }], running.signal, () => this.onChange());
    } catch (error) {
      if (running.signal.aborted) turn.stopped = true;
      else turn.error = messageOf(error);
      if (!turn.answer && this.turns.includes(turn)) this.draft ||= turn.question; // so that it can be sent again
    }
    this.#running = undefined;
    this.onChange();
    hurry();
  }

  stop() {
    this.#running?.abort();
  }

  clear() {
    this.stop();
    this.turns = [];
    this.onChange();
  }

  // forget leaves nothing for the next user of the tab.
  forget() {
    this.draft = this.model = this.class = '';
    this.clear();
    this.save();
  }
}

export const conversation = new Conversation();
addEventListener('pagehide', () => conversation.save());
