// A streamed chat in any class, to try a model and to watch the scheduler answer.
import { hurry, link, poll, send } from '../api.js';
import { card, h, notice, options, patch } from '../dom.js';
import { count, duration, eta } from '../words.js';
import { conversation } from './conversation.js';

// A guess, as for a model that has never been loaded, is no promise.
/** @param {Turn} t */
const promise = t => t.guess ? 'expected time unknown' : t.promised && `promised ${eta(t.promised, false, t.bound)}`;

/** @param {Turn} t */
const summary = t => [
  `${t.model}, ${t.class}`, promise(t), t.first && `first token ${duration(t.first)}`,
  t.took && `took ${duration(t.took)}`, t.tokens && count(t.tokens, 'token'), t.stopped && 'stopped', !(t.first || t.took || t.stopped || t.error) && 'waiting…',
].filter(Boolean).join(' · ');

/** @param {Turn} t */
const layTurn = t => [
  h('p', { class: 'said user' }, t.question),
  h('div', {}, h('p', { class: 'said dim' }, t.thought), h('p', { class: 'said answer' }, t.answer), h('p', { class: 'dim small' }, summary(t)),
    t.finish === 'length' && notice('unknown', 'The reply was cut off: it reached the limit on tokens, or the end of the model’s context. Clear frees the context.'),
    t.error && notice('bad', t.error)),
];

/** @param {Api.Session} session @param {AbortSignal} signal */
export function playgroundPanel(session, signal) {
  /** @type {HTMLSelectElement} */
  const model = h('select', { name: 'model', required: true, onchange: () => choose(model.value, '') });
  /** @type {HTMLSelectElement} */
  const className = h('select', { name: 'class', onchange: () => choose(model.value, className.value) });
  const chat = h('div', { class: 'chat', tabindex: 0, role: 'log', 'aria-label': 'Conversation' });
  const prompt = h('textarea', { rows: 2, 'aria-label': 'Message', placeholder: 'Say something. Enter sends it.', onkeydown, oninput: () => { conversation.draft = prompt.value; } });
  const go = h('button', { class: 'primary' }, 'Send');
  const form = h('form', { onsubmit }, h('div', { class: 'row small' }, h('label', {}, 'Model', model), h('label', {}, 'Class', className)), prompt, go);

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.key === 'Escape') conversation.stop();
    if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!conversation.busy) form.requestSubmit();
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    if (conversation.busy) return conversation.stop();
    if (!prompt.value.trim()) return prompt.focus();
    conversation.model = model.value;
    conversation.send(model.value, className.value);
    show(true);
  }

  /** @param {string} name @param {string} asClass */
  function choose(name, asClass) {
    conversation.model = name;
    conversation.class = asClass;
    offerClasses();
  }

  // The class is the model's own until the user chooses another.
  function offerClasses() {
    const allowed = session.classes.filter(c => c.allowed).map(c => c.name);
    patch(className, options(allowed));
    select(className, [conversation.class, session.model_classes[model.value]].find(name => allowed.includes(name)) ?? allowed[0]);
  }

  // Tokens can come faster than a page is laid out, so they are shown once a frame.
  let frame = 0;
  /** @param {boolean} toEnd */
  function show(toEnd) {
    cancelAnimationFrame(frame);
    frame = 0;
    const atEnd = toEnd || chat.scrollHeight - chat.scrollTop - chat.clientHeight < 80;
    patch(chat, conversation.turns.map(layTurn));
    chat.ariaBusy = `${conversation.busy}`; // or a screen reader would speak every token
    patch(go, conversation.busy ? 'Stop' : 'Send');
    if (prompt.value !== conversation.draft) prompt.value = conversation.draft;
    if (atEnd) chat.scrollTop = chat.scrollHeight;
  }
  conversation.onChange = () => { frame ||= signal.aborted ? 0 : requestAnimationFrame(() => show(false)); };
  queueMicrotask(() => show(true)); // once the panel is on the page

  link.addEventListener('session', hurry, { signal });
  offerClasses();
  poll(signal, 5000, async until => {
    /** @type {Api.Models} */
    const { data } = await (await send('v1/models', { signal: until })).json();
    // An admin is also offered the unlisted models, which include the pulled ones if the configuration names its own.
    const unlisted = Object.keys(session.model_classes).filter(name => !data.some(m => m.id === name));
    const names = [...data.filter(m => !m.alias_of && ['chat', 'vision'].includes(m.kind ?? 'chat')).map(m => m.id), ...unlisted];
    patch(model, options(names));
    if (names.includes(conversation.model)) select(model, conversation.model);
    offerClasses();
  });
  return { element: card('Playground', 'playground', h('button', { type: 'button', onclick: () => conversation.clear() }, 'Clear'), chat, form) };
}

// select leaves a list alone that already has the value, because the user may have it open.
/** @param {HTMLSelectElement} list @param {string} value */
function select(list, value) {
  if (list.value !== value) list.value = value;
}
