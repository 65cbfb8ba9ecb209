// Puts a lane's records into rows: workers first, then each class, then a strip for the requests that found no row.
import { end } from './history.js';

const mostRows = 4; // for each class
const heights = { worker: 20, request: 26, crowd: 26 };
const gap = 5, margin = 10;

// pack gives each record of a lane its row. It looks at all of them, so that rows do not change as the view moves.
/** @param {Past.Records} lane @param {(name: string) => number} priority */
export function pack(lane, priority) {
  /** @type {Past.Group[]} */
  const groups = [{ kind: 'worker', rows: [] }];
  /** @type {Map<number, Past.Crowd>} */
  const crowds = new Map();
  /** @param {number} from @param {string} name @param {number} count */
  const crowd = (from, name, count, failed = 0) => {
    const sum = crowds.get(from) ?? { from, to: from + 1000, class: name, count: 0, failed: 0 };
    crowds.set(from, { ...sum, count: sum.count + count, failed: sum.failed + failed });
  };
  lane.workers.forEach(w => place(groups[0].rows, { kind: 'worker', id: `worker ${w.id}`, record: w, from: w.from }, w.from, Infinity));
  lane.crowds.forEach(c => crowd(c.from, c.class, c.count, c.failed));
  const classes = [...new Set(lane.requests.map(r => r.class))].sort((a, b) => priority(b) - priority(a));
  for (const name of classes) {
    /** @type {Past.Entry[][]} */
    const rows = [];
    for (const r of lane.requests.filter(r => r.class === name)) {
      /** @type {Past.Entry} */
      const entry = { kind: 'request', id: `request ${r.id}`, record: r, from: r.from };
      // In a long queue there is no row for the whole of a wait, but there is one for the run.
      const placed = place(rows, entry, r.from, mostRows) || (r.turns.length > 0 && place(rows, entry, r.turns[0].from, mostRows));
      if (!placed && r.to) crowd(r.to - r.to % 1000, name, 1, Number(r.outcome !== 'answered'));
    }
    groups.push({ kind: 'request', rows });
  }
  groups.push({ kind: 'crowd', rows: [[...crowds.values()].sort((a, b) => a.from - b.from).map(c => ({ kind: 'crowd', id: `crowd ${c.from}`, record: c, from: c.from }))] });
  return groups;
}

/** @param {Past.Entry[][]} rows @param {Past.Entry} entry @param {number} by @param {number} most */
function place(rows, entry, by, most) {
  let row = rows.find(entries => end(entries[entries.length - 1].record) <= by);
  if (!row && rows.length >= most) return false;
  if (!row) rows.push(row = []);
  row.push({ ...entry, from: Math.max(entry.from, row.at(-1)?.record.to ?? 0) });
  return true;
}

// arrange returns what is in view, each item with its place, and the height of it all.
/** @param {Past.Group[]} groups @param {View} view */
export function arrange(groups, view) {
  /** @type {Past.Item[]} */
  const items = [];
  let y = margin;
  for (const { kind, rows } of groups) {
    const height = heights[kind], top = y;
    for (const row of rows) {
      const seen = row.filter(entry => entry.from <= view.to && end(entry.record) >= view.from);
      const peak = seen.reduce((most, entry) => entry.kind === 'crowd' ? Math.max(most, entry.record.count) : most, 0);
      seen.forEach((entry, i) => items.push({ ...entry, y, height, peak, next: seen[i + 1]?.from ?? Infinity }));
      if (seen.length > 0) y += height + gap;
    }
    if (kind === 'worker' && y === top) y += height + gap;
  }
  return { items, height: Math.max(y - gap + margin, 2 * margin + heights.worker + gap + heights.request) };
}
