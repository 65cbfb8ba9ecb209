// A streamed chat in any class, to try a model and to watch the scheduler answer.
import { hurry, lines, messageOf, poll, send } from '../api.js';
import { card, h, notice, options, patch } from '../dom.js';
import { count, duration, eta } from '../words.js';

/** @typedef {{ promised?: number, bound?: number, guess?: boolean, first?: number, took?: number, tokens?: number, stopped?: boolean }} Figures */

// stream passes on each piece of an answer, and keeps the figures up to date.
/**
 * @param {{ model: string, messages: Api.Message[] }} request
 * @param {string} className
 * @param {AbortSignal} signal
 * @param {Figures} figures
 * @param {(text: string, reasoning: string) => void} onText
 */
async function stream(request, className, signal, figures, onText) {
  const began = performance.now();
  const reply = await send('v1/chat/completions', {
    method: 'POST', signal, headers: { 'Content-Type': 'application/json', 'X-Drayman-Class': className },
    body: JSON.stringify({ ...request, stream: true, stream_options: { include_usage: true } }),
  });
  figures.promised = Number(reply.headers.get('X-Drayman-Eta-Ms'));
  figures.bound = Number(reply.headers.get('X-Drayman-Eta-Bound-Ms'));
  figures.guess = reply.headers.has('X-Drayman-Eta-Guess');
  for await (const line of lines(reply)) {
    if (!line.startsWith('data:')) continue;
    const data = line.slice('data:'.length).trim();
    if (data === '[DONE]') return void (figures.took = performance.now() - began);
    const { error, usage, choices } = /** @type {Api.Chunk} */ (JSON.parse(data)), delta = choices?.[0]?.delta ?? {};
    if (error) throw new Error(error.message);
    figures.tokens = usage?.completion_tokens ?? figures.tokens;
    if (!delta.content && !delta.reasoning_content) continue;
    figures.first ??= performance.now() - began;
    onText(delta.content ?? '', delta.reasoning_content ?? '');
  }
  throw new Error('the answer broke off');
}

/** @param {string} model @param {string} className @param {Figures} f */
const summary = (model, className, f) => [
  `${model}, ${className}`, f.promised && `promised ${eta(f.promised, f.guess, f.bound)}`, f.first && `first token ${duration(f.first)}`,
  f.took && `took ${duration(f.took)}`, f.tokens && count(f.tokens, 'token'), f.stopped && 'stopped',
].filter(Boolean).join(' · ');

/** @param {Api.Session} session @param {AbortSignal} signal */
export function playgroundPanel(session, signal) {
  const model = h('select', { name: 'model', required: true });
  const className = h('select', { name: 'class' }, options(session.classes.filter(c => c.allowed).map(c => c.name)));
  const chat = h('div', { class: 'chat', tabindex: 0, role: 'log', 'aria-label': 'Conversation' });
  const prompt = h('textarea', { rows: 2, 'aria-label': 'Message', placeholder: 'Say something. Enter sends it.', onkeydown });
  const go = h('button', { class: 'primary' }, 'Send');
  const form = h('form', { onsubmit }, h('div', { class: 'row small' }, h('label', {}, 'Model', model), h('label', {}, 'Class', className)), prompt, go);
  /** @type {Api.Message[]} */
  let messages = [];
  /** @type {AbortController | undefined} */
  let running;

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key === 'Escape') running?.abort();
    if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!running) form.requestSubmit();
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (running) return running.abort();
    if (!prompt.value.trim()) return prompt.focus();
    running = new AbortController();
    go.textContent = 'Stop';
    chat.setAttribute('aria-busy', 'true'); // or a screen reader would speak every token
    await ask(prompt.value, model.value, className.value, running.signal);
    hurry();
    chat.removeAttribute('aria-busy');
    go.textContent = 'Send';
    running = undefined;
  }

  /** @param {string} content @param {string} name @param {string} asClass @param {AbortSignal} stop */
  async function ask(content, name, asClass, stop) {
    /** @type {Figures} */
    const figures = {};
    const thought = new Text(), answer = new Text(), note = h('p', { class: 'dim small' }, 'Waiting…');
    const turn = h('div', {}, h('p', { class: 'said dim' }, thought), h('p', { class: 'said answer' }, answer), note);
    const earlier = messages, question = { role: 'user', content };
    chat.append(h('p', { class: 'said user' }, content), turn);
    chat.scrollTop = chat.scrollHeight;
    prompt.value = '';
    // Tokens can come faster than a page is laid out, so they are shown once a frame.
    let said = '', thinking = '', frame = 0;
    function show() {
      cancelAnimationFrame(frame);
      frame = 0;
      const atEnd = chat.scrollHeight - chat.scrollTop - chat.clientHeight < 80;
      thought.appendData(thinking.slice(thought.length));
      answer.appendData(said.slice(answer.length));
      note.textContent = summary(name, asClass, figures);
      if (atEnd) chat.scrollTop = chat.scrollHeight;
    }
    try {
      await stream({ model: name, messages: [...earlier, question] }, asClass, AbortSignal.any([signal, stop]), figures, (text, reasoning) => {
        said += text;
        thinking += reasoning;
        frame ||= requestAnimationFrame(show);
      });
    } catch (error) {
      figures.stopped = stop.aborted;
      if (!figures.stopped) turn.append(notice('bad', messageOf(error)));
      if (!said) prompt.value ||= content; // so that it can be sent again
    }
    show();
    if (said) earlier.push(question, { role: 'assistant', content: said });
  }

  function clear() {
    running?.abort();
    messages = [];
    chat.replaceChildren();
  }

  poll(signal, 5000, async until => {
    /** @type {Api.Models} */
    const { data } = await (await send('v1/models', { signal: until })).json();
    patch(model, options(data.filter(m => !m.alias_of && ['chat', 'vision'].includes(m.kind ?? 'chat')).map(m => m.id)));
  });
  return { element: card('Playground', 'playground', h('button', { type: 'button', onclick: clear }, 'Clear'), chat, form) };
}
