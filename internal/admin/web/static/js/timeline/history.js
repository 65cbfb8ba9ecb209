// What the page knows of the past: the server's records, joined up and sorted into lanes.

const kept = { workers: 1024, requests: 4096, crowds: 8192 };
/** @type {() => Past.Records} */
const none = () => ({ workers: [], requests: [], crowds: [] });

/** @param {Api.Span} span */
export const end = span => span.to ?? Infinity;

// timeLost is how long a turn worked for nothing. It is undefined if the next turn goes on from where this one stopped.
/** @param {Past.Turn} turn */
export function timeLost(turn) {
  const { from, to } = turn;
  if (!turn.lost || !to) return undefined;
  return turn.freezes.reduce((ran, f) => ran - (Math.min(end(f), to) - Math.max(f.from, from)), to - from);
}

/** @type {(a: { from: number, id?: number }, b: { from: number, id?: number }) => number} */
const byStart = (a, b) => a.from - b.from || (a.id ?? 0) - (b.id ?? 0);

// A bare load shows as its worker does.
/** @type {(news: Api.Records) => Past.Records} */
const adopt = news => ({
  ...news, requests: news.requests.filter(r => r.purpose !== 'load').map(r => ({ ...r, turns: (r.turns ?? []).map(turn => ({ ...turn, freezes: [] })) })),
});

/** @type {(a: Past.Records, b: Past.Records) => Past.Records} */
const join = (a, b) => ({ workers: a.workers.concat(b.workers), requests: a.requests.concat(b.requests), crowds: a.crowds.concat(b.crowds) });

export class History {
  cursor = '';
  /** @type {Map<string, Past.Records>} */
  lanes = new Map(); // by model
  /** @type {Past.Worker[]} */
  workers = [];
  /** @type {Past.Request[]} */
  requests = []; // by arrival
  /** @type {Past.Cut[]} */
  cuts = []; // each time that lower work gave way
  #ended = none();
  #clock = { server: Date.now(), page: performance.now() };

  /** @param {Api.Session} session */
  constructor(session) {
    /** @param {string} name */
    this.priority = name => session.classes.find(c => c.name === name)?.priority ?? 0;
  }

  // now runs on between two replies, but not for long: what is not known is not drawn.
  get now() {
    return this.#clock.server + Math.min(performance.now() - this.#clock.page, 2500);
  }

  /** @param {Api.News} news */
  take(news) {
    // A reply that was a little slow must not move the picture back.
    const shown = this.now;
    this.#clock = { server: !news.whole && Math.abs(shown - news.now) < 100 ? shown : news.now, page: performance.now() };
    this.cursor = news.cursor;
    const { workers, requests, crowds } = join(news.whole ? none() : this.#ended, adopt(news.ended));
    this.#ended = { workers: workers.slice(-kept.workers), requests: requests.slice(-kept.requests), crowds: crowds.slice(-kept.crowds) };
    const all = join(this.#ended, adopt(news.open));
    this.workers = all.workers.sort(byStart);
    this.requests = all.requests.sort(byStart);
    this.lanes = new Map();
    for (const { model } of [...all.workers, ...all.requests, ...all.crowds]) this.lanes.set(model, this.lane(model));
    for (const w of all.workers) this.lane(w.model).workers.push(w);
    for (const r of all.requests) this.lane(r.model).requests.push(r);
    for (const c of all.crowds) this.lane(c.model).crowds.push(c);
    this.#findCuts();
  }

  /** @param {string} model */
  lane(model) {
    return this.lanes.get(model) ?? none();
  }

  #findCuts() {
    const workers = new Map(this.workers.map(w => [w.id, w]));
    this.cuts = [];
    for (const request of this.requests) {
      for (const [i, turn] of request.turns.entries()) {
        turn.freezes = (workers.get(turn.worker)?.freezes ?? []).filter(f => f.from < end(turn) && end(f) > turn.from);
        for (const freeze of turn.freezes) {
          const back = end(freeze) < end(turn) - 50 ? freeze.to : undefined;
          this.cuts.push({ at: freeze.from, request, freeze, back, by: freeze.by ??= this.#cause(request, freeze.from) });
        }
        if (turn.interrupted && turn.to) this.cuts.push({ at: turn.to, request, back: request.turns[i + 1]?.from, lost: timeLost(turn), by: turn.by ??= this.#cause(request, turn.to) });
      }
    }
  }

  // cause is the latest request of a higher class that was there when another gave way, or false if none was kept.
  /** @param {Past.Request} request @param {number} at */
  #cause(request, at) {
    const own = this.priority(request.class);
    return this.requests.findLast(r => r.from <= at && end(r) >= at && this.priority(r.class) > own) ?? false;
  }
}
