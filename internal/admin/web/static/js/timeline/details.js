// What is said of the item that is pointed at, or chosen with the keys.
import { facts, h } from '../dom.js';
import { clock, count, duration, eta, spaced } from '../words.js';
import { end, timeLost } from './history.js';

/** @param {Api.Span[]} spans @param {number} now */
const total = (spans, now) => spans.reduce((sum, span) => sum + (span.to ?? now) - span.from, 0);

/** @param {Api.Span[] | undefined} spans @param {number} now */
const often = (spans, now) => spans && spans.length > 0 && `${count(spans.length, 'time')}, for ${duration(total(spans, now))}`;

/** @param {string} title @param {[string, Child][]} pairs */
const sheet = (title, pairs) => [h('h3', {}, title), facts(pairs)];

/** @param {Past.Worker} w @param {number} now */
const worker = (w, now) => sheet(`Worker of ${w.model}`, [
  ['Started', clock(w.from)],
  ['Load', w.ready ? duration(w.ready - w.from) : w.to ? 'did not finish' : `${duration(now - w.from)} so far`],
  ['Frozen', often(w.freezes?.filter(f => !f.sleep), now)],
  ['Asleep', often(w.freezes?.filter(f => f.sleep), now)],
  ['Stopped', w.to && clock(w.to)],
  ['Reason', w.reason && `${spaced(w.reason.code)}: ${w.reason.message}`],
]);

/** @param {Past.Request} r @param {number} now */
function request(r, now) {
  const cuts = r.turns.filter(turn => turn.interrupted), causes = [...new Set(cuts.flatMap(turn => turn.by ? turn.by.model : []))];
  const freezes = r.turns.flatMap(turn => turn.freezes.map(f => ({ sleep: f.sleep, from: Math.max(f.from, turn.from), to: Math.min(end(f), end(turn), now) })));
  const frozen = freezes.filter(f => !f.sleep), asleep = freezes.filter(f => f.sleep);
  const lost = r.turns.flatMap(turn => timeLost(turn) ?? []);
  return sheet(`Request ${r.id} to ${r.model}`, [
    ['Class', r.class], ['State', state(r)], ['Key', r.key], ['Job', r.job], ['Arrived', clock(r.from)],
    ['Waited', duration((r.turns[0]?.from ?? r.to ?? now) - r.from)],
    ['Ran', r.turns.length > 0 && duration(total(r.turns, now) - total(freezes, now))],
    ['Frozen', frozen.length > 0 && duration(total(frozen, now))],
    ['Asleep', asleep.length > 0 && duration(total(asleep, now))],
    ['Interrupted', cuts.length > 0 && count(cuts.length, 'time') + (causes.length > 0 ? `, for ${causes.join(', ')}` : '')],
    [r.turns.at(-2)?.lost ? 'Started again' : 'Resumed', r.turns.length > 1 && clock(r.turns[r.turns.length - 1].from)],
    ['Time lost', lost.length > 0 && duration(lost.reduce((a, b) => a + b))],
    ['Promised', r.eta_ms > 0 && eta(r.eta_ms, r.eta_guess, r.eta_bound_ms)],
    [r.to ? 'Took' : 'So far', duration((r.to ?? now) - r.from)],
    ['Tokens', (r.prompt_tokens || r.output_tokens) && `${r.prompt_tokens ?? 0} in, ${r.output_tokens ?? 0} out`],
  ]);
}

/** @param {Past.Crowd} c */
const crowd = c => sheet(count(c.count, 'more request'), [['Ended', `in the second from ${clock(c.from)}`], ['Not answered', c.failed]]);

/** @param {Past.Request} r */
function state(r) {
  const turn = r.turns.at(-1);
  if (r.outcome) return spaced(r.outcome);
  if (!turn) return 'waiting';
  if (turn.to) return 'interrupted';
  const freeze = turn.freezes.find(f => !f.to);
  if (!freeze) return 'running';
  return freeze.sleep ? 'sleeping' : 'frozen';
}

/** @param {Past.Item} item @param {number} now */
export function describe({ kind, record }, now) {
  if (kind === 'worker') return worker(record, now);
  return kind === 'request' ? request(record, now) : crowd(record);
}
