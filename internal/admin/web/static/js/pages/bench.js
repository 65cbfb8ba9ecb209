// The stored speed sweeps: each gate over the runs, and one run in full.
import { card, cell, empty, h, longCell, table } from '../dom.js';
import { date, stateTag } from '../words.js';
import { address, box, page, report } from './page.js';

/** @param {Api.Run} run */
const row = run => h('tr', {},
  cell(h('a', { href: address('result', { id: run.id }) }, `Run ${run.number}`)), cell(stateTag(run.outcome)), longCell(run.why),
  cell(date(run.stored)), longCell(run.card), cell(run.config), cell(h('code', {}, run.fingerprint?.slice(0, 15))));

/** @type {Page} */
export const bench = (main, context) => page(main, context, {
  title: 'Bench', about: 'How fast each launch is, and whether it has regressed.', route: 'bench', by: 'model',
  lay({ runs, stored, report: tree }) {
    if (runs.length === 0) return box(empty('No result is stored yet. Measure a model. Its first run becomes its baseline:', 'drayman bench run MODEL'));
    const charts = report(tree);
    return [
      charts.querySelector('figure') && card('Gates', 'charts', null, charts),
      card('Runs', '', stored > runs.length && h('span', { class: 'dim small' }, `the latest ${runs.length} of ${stored}`),
        table('Runs', ['Run', 'Verdict', 'Why', 'Stored', 'Hardware', 'Config', 'Fingerprint'], runs.map(row))),
    ];
  },
});

/** @type {Page} */
export const result = (main, context) => page(main, context, {
  title: 'Bench', about: 'One run in full.', route: 'result',
  lay: data => [h('p', {}, h('a', { href: address('bench', { model: data.chosen }) }, `‹ All runs of ${data.chosen}`)), box(report(data.report))],
});
