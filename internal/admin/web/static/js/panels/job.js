// One job in a dialog: its facts, and its result once it is done.
import { get, own, poll, send } from '../api.js';
import { dialog, empty, facts, h, notice, patch } from '../dom.js';
import { bytes, date, duration, timeLeft } from '../words.js';

// A result above this size is only offered for download, since laying it out would freeze the page.
const largestShown = 512 * 1024;

/** @param {string} id */
export const jobPath = id => `jobs/${encodeURIComponent(id)}`;

/** @param {Api.Job} job */
export const isOpen = job => job.status === 'queued' || job.status === 'running';

/** @param {Api.Job} job */
export const progress = job => [
  isOpen(job) ? job.eta_ms && timeLeft(job) : job.ended_at && `after ${duration(Date.parse(job.ended_at) - Date.parse(job.created_at))}`,
  (job.error ?? job.reason)?.message,
].filter(Boolean).join(' · ');

// answerOf finds the text in a reply of the routes for completions, messages, responses and transcriptions.
/** @param {Api.Answer} reply */
function answerOf({ choices, content, output, text }) {
  const parts = [content, ...Array.isArray(output) ? output.filter(item => item?.type === 'message').map(item => item?.content) : []].flat();
  const texts = [text, ...parts.map(part => part?.text), ...Array.isArray(choices) ? choices.map(choice => choice?.message?.content ?? choice?.text) : []];
  return texts.filter(found => typeof found === 'string').join('\n\n');
}

/** @param {string} text */
function layJSON(text) {
  let reply;
  try {
    reply = JSON.parse(text);
  } catch {
    return h('pre', {}, text);
  }
  const answer = answerOf(reply ?? {});
  return [
    answer && h('p', { class: 'answer' }, answer),
    h('details', { open: !answer }, h('summary', {}, 'The whole reply'), h('pre', {}, JSON.stringify(reply, null, 2))),
  ];
}

/** @param {string} id @param {AbortSignal} signal */
async function result(id, signal) {
  const blob = await (await send(own(`${jobPath(id)}/result`), { signal })).blob();
  // The worker chose the type. Without it the browser can only save or play the bytes, and never runs them as a page.
  const url = URL.createObjectURL(new Blob([blob], { type: 'application/octet-stream' }));
  signal.addEventListener('abort', () => URL.revokeObjectURL(url));
  const [kind, format = 'bin'] = blob.type.split(/[/;]/), ending = { plain: 'txt', mpeg: 'mp3', 'octet-stream': 'bin' }[format] ?? format;
  /** @type {Child} */
  let preview = h('p', { class: 'dim' }, `This result (${blob.type}) is ${blob.size > largestShown ? 'too large to show' : 'not text'}. Download it to see it.`);
  if (kind === 'audio') preview = h('audio', { controls: true, src: url, 'aria-label': 'The result' });
  else if (blob.size <= largestShown && format === 'json') preview = layJSON(await blob.text());
  else if (blob.size <= largestShown && kind === 'text') preview = h('p', { class: 'answer' }, await blob.text());
  return [h('div', { class: 'head' }, h('h3', {}, 'Result'), h('a', { href: url, download: `${id}.${ending}` }, `Download (${bytes(blob.size)})`)), preview];
}

// showJob follows the job until it ends or the dialog is closed.
/** @param {Api.Job} job @param {AbortSignal} pageSignal */
export function showJob(job, pageSignal) {
  const about = h('div'), outcome = h('div', { class: 'result' });
  const signal = dialog(`Job ${job.job_id}`, pageSignal, about, outcome);
  const lay = () => patch(about, facts([
    ['Status', job.status], ['Model', job.model], ['Class', job.class], ['Route', job.route], ['Key', job.key], ['Batch', job.batch_id], ['Node', job.node],
    ['Progress', isOpen(job) && progress(job)], ['Failed attempts', job.failed_attempts], ['Created', date(job.created_at)],
    ['Took', job.ended_at && duration(Date.parse(job.ended_at) - Date.parse(job.created_at))], ['Kept until', job.kept_until && date(job.kept_until)],
  ]));
  let settled = false;
  /** @param {AbortSignal} until */
  async function refresh(until) {
    if (isOpen(job)) job = (await get('jobs', until, { id: job.job_id })).jobs[0] ?? job;
    lay();
    if (isOpen(job)) return;
    if (job.status === 'done') patch(outcome, empty('Fetching the result…'));
    patch(outcome, job.status === 'done' ? await result(job.job_id, signal) : job.error && notice('bad', job.error.message));
    settled = true;
  }
  lay();
  poll(signal, 1000, refresh, error => patch(outcome, notice('bad', error.message)), () => !settled);
}
