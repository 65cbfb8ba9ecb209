// The known ways to launch a model, and one of them in full.
import { plain } from '../api.js';
import { card, cell, empty, facts, h, longCell, notice, patch, table } from '../dom.js';
import { count, date } from '../words.js';
import { address, page } from './page.js';

const shown = 200;
/** @param {Api.Recipe} r */
const measured = r => r.origin === 'tuned' || r.origin === 'validated';
/** @param {Api.Recipe} r */
const hardware = r => [(r.num_gpus ?? 0) > 1 && `${r.num_gpus} ×`, r.hardware].filter(Boolean).join(' ');
/** @param {Api.Recipe} r */
const workload = r => [r.isl && `${r.isl} in`, r.osl && `${r.osl} out`, r.concurrency && `${r.concurrency} at once`].filter(Boolean).join(', ');

/** @param {Api.Recipe} r */
const row = r => h('tr', { 'data-key': r.id },
  longCell(h('a', { href: address('recipe', { id: r.id }) }, r.id)), longCell(r.model), cell(r.engine), cell(hardware(r)), cell(workload(r)), cell(r.label),
  cell(h('span', { class: `tag ${measured(r) ? 'good' : ''}` }, r.origin)));

/** @param {Api.Recipes} reply */
function list({ recipes: all }) {
  all.sort((a, b) => Number(measured(b)) - Number(measured(a)));
  const body = h('div'), sum = h('span', { class: 'dim small', role: 'status' });
  const search = h('input', { type: 'search', 'aria-label': 'Filter the recipes', placeholder: 'Filter: model, engine, card…', oninput: filter });
  function filter() {
    const words = search.value.toLowerCase().split(/\s+/);
    const found = all.filter(r => words.every(word => [r.id, r.model, r.engine, r.hardware, r.label, r.origin].join(' ').toLowerCase().includes(word)));
    sum.textContent = (found.length > shown ? `the first ${shown} of ` : '') + count(found.length, 'recipe');
    patch(body, found.length === 0 ? empty('No recipe matches. This measures one for a model on this machine:', 'drayman tune MODEL')
      : table('Recipes', ['Recipe', 'Model', 'Engine', 'Hardware', 'Workload', 'Profile', 'Origin'], found.slice(0, shown).map(row)));
  }
  filter();
  return card('All recipes', '', [sum, search], body);
}

/** @param {string} title @param {string | false | undefined} content */
const text = (title, content) => content && card(title, '', null, h('pre', {}, content));

/** @param {Api.Recipe} r */
const one = r => [
  h('p', {}, h('a', { href: '#/recipes' }, '‹ All recipes')),
  card(r.id, '', null, r.warnings?.map(warning => notice('unknown', plain(warning))), facts([
    ['Model', r.model], ['Engine', [r.engine, r.engine_version].filter(Boolean).join(' ')], ['Hardware', hardware(r)], ['Workload', workload(r)],
    ['Profile', r.label], ['Context', r.context], ['Slots', r.slots], ['Origin', r.origin], ['Saved', r.saved && date(r.saved)],
    ['Fingerprint', r.fingerprint], ['Notes', r.notes],
  ])),
  text('In a model of drayman.yaml', `recipe: ${r.id}`), text('Command', r.command), text('The engine’s options', r.config),
  text('Evidence', r.evidence != null && JSON.stringify(r.evidence, null, 2)),
];

const about = 'How to launch a model for a workload. Those that were measured come first.';
/** @type {Page} */
export const recipes = (main, context) => page(main, context, { title: 'Recipes', about, route: 'recipes', lay: list });
/** @type {Page} */
export const recipe = (main, context) => page(main, context, { title: 'Recipes', about: 'One way to launch one model.', route: 'recipe', lay: one });
