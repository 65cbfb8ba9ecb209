// A model's receipt, and what follows from it.
import { card, cell, empty, facts, h, longCell, notice, table } from '../dom.js';
import { bytes, date, stateTag } from '../words.js';
import { box, page } from './page.js';

// reading is a receipt's fact: a value, or why there is none.
/**
 * @template T
 * @param {Api.Fact<T> | undefined} fact
 * @param {(value: T) => string} format
 */
function reading(fact, format = String) {
  if (fact instanceof Object && 'unknown' in fact) return `unknown: ${fact.unknown}`;
  if (fact instanceof Object && 'unlimited' in fact) return 'unlimited';
  return fact != null && format(fact);
}

/** @param {Api.Finding} f */
const finding = f => h('li', {}, stateTag(f.level), h('span', {}, f.text, ' ', h('code', { class: 'dim' }, f.code)));

/** @param {Api.Artifact} a */
const file = a => h('tr', {}, longCell(a.name), cell(a.role), cell(bytes(a.bytes)),
  a.sha256 ? cell(h('code', { title: a.sha256 }, a.sha256.slice(0, 16))) : longCell(a.unknown));

/** @param {Api.Inspection} reply */
function lay({ chosen, error, findings, receipt: r }) {
  if (!chosen) return box(empty('No model is configured yet.'));
  if (!r) return notice('bad', `${chosen} could not be inspected: ${error}`);
  const flags = reading(r.launch.flags, all => all.map(f => `${f.name} ${f.value ?? ''}`.trim()).join('\n'));
  return [
    card('Findings', '', null, findings?.length ? h('ul', { class: 'findings' }, findings.map(finding)) : empty('Nothing stands out.')),
    h('div', { class: 'pair' },
      card('Identity', '', null, facts([
        ['Model', chosen], ['State', r.identity.state], ['Engine', r.identity.engine], ['Version', reading(r.identity.engine_version)],
        ['Revision', reading(r.identity.revision)], ['Fingerprint', r.subject.fingerprint], ['Process', r.subject.pid],
        ['Started', reading(r.identity.started_at, date)], ['Resident', reading(r.containment.resident_bytes, bytes)],
        ['Memory limit', reading(r.containment.effective_limit_bytes, bytes)], ['Captured', date(r.captured_at)],
      ])),
      flags && card('Flags', '', null, h('pre', {}, flags))),
    r.artifacts && r.artifacts.length > 0 && card('Files', '', null, table('Files', ['Name', 'Role', 'Size', 'SHA-256'], r.artifacts.map(file))),
  ];
}

/** @type {Page} */
export const inspect = (main, context) => page(main, context, {
  title: 'Inspect', about: 'What exactly is running. Looking loads nothing.', route: 'inspect', by: 'model', lay,
  waiting: 'Inspecting… The first look at large weights takes as long as reading them.',
});
