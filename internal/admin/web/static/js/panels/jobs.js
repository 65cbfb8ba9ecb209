// The jobs that the key may see, a page at a time.
import { get, hurry, poll, post } from '../api.js';
import { action, card, cell, empty, h, notice, options, patch, table } from '../dom.js';
import { classTag, date, stateTag } from '../words.js';
import { isOpen, jobPath, progress, showJob } from './job.js';
/** @import { Refusal } from '../api.js' */

const pageSize = 25;
const statuses = ['all', 'queued', 'running', 'done', 'error', 'canceled', 'expired'];

/** @param {'Cancel' | 'Retry'} verb @param {Api.Job} job */
const change = (verb, job) => action(verb, `job ${job.job_id}`, async () => {
  const after = /** @type {Api.Job} */ (await post(`${jobPath(job.job_id)}/${verb.toLowerCase()}`));
  return `Job ${job.job_id} is ${after.status}.`;
});

/** @param {Api.Job} job @param {AbortSignal} signal */
function row(job, signal) {
  /** @param {MouseEvent} event */
  function onclick(event) {
    const onAction = event.target instanceof Element && event.target.closest('.action');
    if (!onAction && event.detail <= 1 && getSelection()?.type !== 'Range') showJob(job, signal);
  }
  return h('tr', { 'data-key': job.job_id, onclick },
    cell(stateTag(job.status)),
    h('td', { class: 'action' }, isOpen(job) ? change('Cancel', job) : job.status === 'error' && change('Retry', job)),
    cell(h('button', { type: 'button', class: 'link', title: job.job_id, 'aria-label': `Open job ${job.job_id}` }, h('code', {}, `…${job.job_id.slice(-8)}`))),
    h('td', { title: job.model }, job.model), cell(classTag(job.class)), h('td', { title: progress(job) }, progress(job)), cell(date(job.created_at)));
}

// pinHeights keeps everything above an element from growing or shrinking, and so from moving it. It returns a function that undoes this.
/** @param {Element} element */
function pinHeights(element) {
  /** @type {{ style: CSSStyleDeclaration, height: string }[]} */
  const above = [];
  for (let at = /** @type {Element | null} */ (element); at && at.tagName !== 'MAIN'; at = at.parentElement) {
    for (let before = at.previousElementSibling; before; before = before.previousElementSibling) {
      if (before instanceof HTMLElement) above.push({ style: before.style, height: `${before.getBoundingClientRect().height}px` });
    }
  }
  for (const { style, height } of above) Object.assign(style, { height, overflow: 'clip' });
  return () => above.forEach(({ style }) => Object.assign(style, { height: '', overflow: '' }));
}

/** @param {AbortSignal} signal */
export function jobsPanel(signal) {
  /** @type {string[]} */
  let cursors = []; // the last job of each earlier page
  /** @type {Api.Jobs} */
  let shown = { jobs: [], has_more: false };
  /** @type {(() => void) | undefined} */
  let unpin; // set while the pointer is on the rows
  let wanted = new URLSearchParams();

  const sum = h('span', { class: 'dim small' });
  const search = h('input', { type: 'search', 'aria-label': 'Search the jobs by id', placeholder: 'Search by id', oninput: () => turnTo([]) });
  const filter = h('select', { 'aria-label': 'Status of the jobs to show', onchange: () => turnTo([]) }, options(statuses));
  const body = h('div', { onpointerenter: hold, onpointerleave: release }), pager = h('div', { class: 'row' });

  // While the pointer is on the rows they only change their words, so that a click cannot land on another job.
  function hold() {
    if (shown.jobs.length === 0) return;
    unpin ??= pinHeights(body);
    ask();
  }

  function release() {
    unpin?.();
    unpin = undefined;
    ask();
  }

  /** @param {string[]} pages */
  function turnTo(pages) {
    cursors = pages;
    release();
  }

  // ask decides what the next refresh fetches. A reply to an earlier question is dropped.
  function ask() {
    wanted = new URLSearchParams(unpin ? shown.jobs.map(job => ['id', job.job_id]) : {
      limit: `${pageSize}`, search: search.value, after: cursors.at(-1) ?? '', status: filter.value === 'all' ? '' : filter.value,
    });
    hurry();
  }

  /** @param {AbortSignal} until */
  async function refresh(until) {
    const query = wanted, reply = await get('jobs', until, query);
    if (query !== wanted) return refresh(until);
    if (unpin) shown.jobs = shown.jobs.map(job => reply.jobs.find(fresh => fresh.job_id === job.job_id) ?? job);
    else shown = reply;
    patch(body, shown.jobs.length === 0 ? empty(nothing())
      : table('Jobs', ['Status', h('span', { class: 'unseen' }, 'Action'), 'Job', 'Model', 'Class', 'Progress', 'Created'], shown.jobs.map(job => row(job, signal)), 'jobs'));
    const { jobs, has_more: more } = shown, pages = cursors;
    /** @type {(text: string, possible: boolean, to: () => string[]) => Child} */
    const turn = (text, possible, to) => h('button', { type: 'button', 'aria-label': `${text} jobs`, 'aria-disabled': !possible && 'true', onclick: () => possible && turnTo(to()) }, text);
    patch(pager, (more || pages.length > 0) && [
      turn('Newer', pages.length > 0, () => pages.slice(0, -1)), h('span', { class: 'dim small' }, `Page ${pages.length + 1}`),
      turn('Older', more, () => [...pages, jobs[jobs.length - 1].job_id]),
    ]);
    if (!unpin && body.matches(':hover')) hold(); // the rows have come to the pointer
  }

  function nothing() {
    if (search.value.trim()) return `No ${filter.value === 'all' ? '' : `${filter.value} `}job has “${search.value.trim()}” in its id.`;
    if (cursors.length > 0) return 'There are no older jobs.';
    return filter.value === 'all' ? 'No jobs. A request with the header “Prefer: respond-async” becomes one.' : `No job is ${filter.value}.`;
  }

  /** @param {Refusal} error */
  function onRefusal(error) {
    if (error.status === 404 && cursors.length > 0) turnTo(cursors.slice(0, -1)); // the job before this page has been deleted
    else patch(body, notice('bad', error.message));
  }

  ask();
  poll(signal, 1000, refresh, onRefusal);
  /** @param {Api.Status} status */
  function update(status) {
    const open = Object.values(status.jobs).reduce((a, b) => a + b, 0);
    patch(sum, open > 0 && `${open.toLocaleString('en')} open`);
  }
  return { element: card('Jobs', '', [sum, search, filter], body, pager), update };
}
