// The latest jobs that the key may see.
import { get, hurry, poll, post } from '../api.js';
import { action, card, cell, empty, h, longCell, notice, options, patch, table } from '../dom.js';
import { classTag, date, duration, eta, stateTag } from '../words.js';

const shown = 25;
const statuses = ['all', 'queued', 'running', 'done', 'error', 'canceled', 'expired'];

/** @param {Api.Job} job */
function row(job) {
  const open = job.status === 'queued' || job.status === 'running';
  const took = job.ended_at && `after ${duration(Date.parse(job.ended_at) - Date.parse(job.created_at))}`;
  async function cancel() {
    const after = /** @type {Api.Job} */ (await post(`jobs/${encodeURIComponent(job.job_id)}/cancel`));
    return `Job ${job.job_id} is ${after.status}.`;
  }
  return h('tr', { 'data-key': job.job_id },
    cell(stateTag(job.status)), cell(open && action('Cancel', `job ${job.job_id}`, cancel)), cell(job.model), cell(classTag(job.class)),
    longCell([open ? job.eta_ms && `done in ${eta(job.eta_ms, job.eta_guess, job.eta_bound_ms)}` : took, (job.error ?? job.reason)?.message].filter(Boolean).join(' · ')),
    cell(date(job.created_at)), cell(h('code', {}, job.job_id)));
}

/** @param {AbortSignal} signal */
export function jobsPanel(signal) {
  const body = h('div'), sum = h('span', { class: 'dim small' }), filter = h('select', { 'aria-label': 'Status of the jobs to show', onchange: hurry }, options(statuses));
  /** @param {AbortSignal} until */
  async function refresh(until) {
    const status = filter.value;
    const { jobs, has_more: more } = await get('jobs', until, { limit: `${shown}`, ...(status !== 'all' && { status }) });
    if (status !== filter.value) return;
    patch(body, jobs.length === 0
      ? empty(status === 'all' ? 'No jobs. A request with the header “Prefer: respond-async” becomes one.' : `No job is ${status}.`)
      : table('Jobs', ['Status', h('span', { class: 'unseen' }, 'Action'), 'Model', 'Class', 'Progress', 'Created', 'Job'], jobs.map(row), 'jobs'),
    more && h('p', { class: 'dim small' }, `These are the latest ${shown}. “drayman jobs” lists more.`));
  }
  poll(signal, 1000, refresh, error => patch(body, notice('bad', error.message)));
  /** @param {Api.Status} status */
  function update(status) {
    const open = Object.values(status.jobs).reduce((a, b) => a + b, 0);
    patch(sum, open > 0 && `${open.toLocaleString('en')} open`);
  }
  return { element: card('Jobs', '', [sum, filter], body), update };
}
