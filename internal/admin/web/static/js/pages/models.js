// The models that this server has, with pulling and removing.
import { get, hurry, lines, messageOf, own, parse, poll, send } from '../api.js';
import { action, card, cell, dialog, empty, h, longCell, notice, patch, table } from '../dom.js';
import { bytes, date, duration, stateTag } from '../words.js';
import { heading } from './page.js';

/** @typedef {Api.Progress & { since: number, from: number }} Task `since` and `from` are the time and the bytes of its first report. */
/** @typedef {{ name: string, stop: AbortController, tasks: Map<number, Task>, note?: string, end?: { tone: string, text: string } }} Pull */

// The latest pull is kept here and not in the page, so that it goes on while another page is shown.
/** @type {Pull | undefined} */
let latest;
let onProgress = () => {};

/** @param {Pull} pull */
async function follow(pull) {
  const reply = await send(own('models/pull'), {
    method: 'POST', signal: pull.stop.signal, headers: { 'Content-Type': 'application/json' }, body: JSON.stringify({ model: pull.name }),
  });
  for await (const line of lines(reply)) {
    if (!line) continue;
    const { progress, model, error } = /** @type {Api.PullEvent} */ (parse(line));
    if (error) throw new Error(error.message);
    if (model) return model;
    if (progress?.id) pull.tasks.set(progress.id, { ...start(pull.tasks.get(progress.id), progress), ...progress });
    else pull.note = progress?.name;
    onProgress();
  }
  throw new Error('the connection broke off');
}

// start is where a task's speed is measured from. A resumed download begins with bytes that took no time.
/** @param {Task | undefined} task @param {Api.Progress} progress */
const start = (task, progress) => task?.from ? { since: task.since, from: task.from } : { since: performance.now(), from: progress.done_bytes ?? 0 };

/** @param {string} name */
async function startPull(name) {
  /** @type {Pull} */
  const pull = { name, stop: new AbortController(), tasks: new Map() };
  latest = pull;
  onProgress();
  try {
    pull.end = { tone: 'good', text: `${(await follow(pull)).name} is ready to use.` };
  } catch (error) {
    pull.end = pull.stop.signal.aborted
      ? { tone: '', text: `The pull of ${name} was stopped. Pulling it again goes on from there.` }
      : { tone: 'bad', text: `Could not pull ${name}: ${messageOf(error)}` };
  }
  onProgress();
  hurry();
}

/** @param {Task} task */
function layTask({ id, name, done_bytes: done = 0, total_bytes: total, ended, since, from }) {
  const elapsed = performance.now() - since, perMs = !ended && elapsed > 1000 && (done - from) / elapsed;
  return h('div', { class: 'pool', 'data-key': id },
    h('p', { class: 'head small' }, h('b', {}, name), [
      total ? `${bytes(done)} of ${bytes(total)}` : done > 0 && bytes(done), perMs && `${bytes(1000 * perMs)}/s`, perMs && total && `${duration((total - done) / perMs)} left`,
    ].filter(Boolean).join(' · ')),
    h('progress', { 'aria-label': name, max: total || 1, value: ended ? total || 1 : total && done }));
}

/** @param {Pull} pull */
const layPull = pull => pull.end ? h('div', { role: 'status', 'data-key': 'end' }, notice(pull.end.tone, pull.end.text)) : [
  h('p', { class: 'head' }, h('span', {}, `Pulling ${pull.name}…`), h('button', { type: 'button', onclick: () => pull.stop.abort() }, 'Stop')),
  pull.note && h('p', { class: 'dim small' }, pull.note), [...pull.tasks.values()].map(layTask),
];

/** @param {AbortSignal} signal */
function pullCard(signal) {
  const name = h('input', { required: true, spellcheck: 'false', autocapitalize: 'off', 'aria-label': 'Model to pull', placeholder: 'hf:ORG/REPO, or hf:ORG/REPO:Q4_K_M' });
  const go = h('button', { class: 'primary' }, 'Pull'), progress = h('div', { class: 'pools' });
  const busy = () => latest !== undefined && !latest.end;
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    if (!busy() && name.value.trim()) startPull(name.value.trim());
  }
  name.value = latest?.end?.tone === 'good' ? '' : latest?.name ?? '';
  onProgress = () => {
    if (signal.aborted) return;
    go.ariaDisabled = busy() ? 'true' : null;
    patch(progress, latest && layPull(latest));
  };
  onProgress();
  return card('Pull a model', '', null, h('form', { class: 'row pull', onsubmit }, name, go), progress);
}

/** @param {Api.Stored} model @param {AbortSignal} signal */
function confirmRemoval(model, signal) {
  const done = new AbortController();
  async function remove() {
    try {
      const removed = /** @type {Api.Removed} */ (parse(await (await send(own(`models/${encodeURIComponent(model.name)}`), { method: 'DELETE' })).text()));
      if (latest?.end) latest = undefined; // it may say that this model is ready
      onProgress();
      return `Removed ${removed.name}, which freed ${bytes(removed.freed_bytes)}.${removed.note ? ` ${removed.note}` : ''}`;
    } finally {
      done.abort();
      hurry();
    }
  }
  dialog(`Remove ${model.name}?`, AbortSignal.any([signal, done.signal]),
    h('p', {}, `This deletes the files that drayman downloaded for it, up to ${bytes(model.size_bytes)}. To use it again, you would have to pull it again.`),
    h('p', {}, action('Remove', model.name, remove)));
}

/** @type {Record<string, string | undefined>} */
const fits = { gpu: 'on the GPU', split: 'partly on the GPU', cpu: 'on the CPU', no: 'no' };

/** @param {Api.Stored} m @param {boolean} mayChange @param {AbortSignal} signal */
const row = (m, mayChange, signal) => h('tr', { 'data-key': m.name },
  longCell(h('b', {}, m.name), h('p', { class: 'dim small' }, [m.source, m.aliases?.length && `also ${m.aliases.join(', ')}`, m.configured && 'in the configuration'].filter(Boolean).join(' · ')),
    m.problem && h('p', { class: 'small' }, m.problem)),
  cell(m.state && stateTag(m.state)), cell(m.kind), cell(m.on_disk ? bytes(m.size_bytes) : m.source && 'not on disk'), cell(fits[m.fit ?? '']), cell(m.last_used && date(m.last_used)),
  cell(mayChange && !m.configured && h('button', { type: 'button', 'aria-label': `Remove ${m.name}…`, onclick: () => confirmRemoval(m, signal) }, 'Remove…')));

/** @type {Page} */
export function models(main, { session, signal }) {
  const list = h('div', {}, empty('Loading…')), refusal = session.disk_refusal;
  main.append(heading('Models', 'What this server has, and whether it fits this machine.'),
    h('div', { class: 'page' }, refusal ? notice('unknown', refusal) : pullCard(signal), card('All models', '', null, list)));
  poll(signal, 2000, async until => {
    const { models: all } = await get('models', until);
    patch(list, all.length === 0 ? empty('There is no model yet. To start with a small one, pull:', 'hf:HuggingFaceTB/SmolLM2-135M-Instruct')
      : table('Models', ['Model', 'State', 'Kind', 'Size', 'Fits', 'Last used', h('span', { class: 'unseen' }, 'Action')], all.map(m => row(m, !refusal, signal))));
  }, error => patch(list, notice('bad', error.message)));
}
