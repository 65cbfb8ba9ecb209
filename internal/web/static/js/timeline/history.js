// What the page knows of the past: the server's records, joined up and sorted into lanes.

const kept = { workers: 1024, requests: 4096, crowds: 8192 };
const none = () => ({ workers: [], requests: [], crowds: [] });

export const end = span => span.to ?? Infinity;

export class History {
  cursor = '';
  lanes = new Map(); // by model
  workers = [];
  requests = []; // by arrival
  cuts = []; // each time that lower work gave way
  #ended = none();
  #clock = { server: Date.now(), page: performance.now() };

  constructor(classes) {
    this.priority = name => classes.find(c => c.name === name)?.priority ?? 0;
  }

  // now runs on between two replies, but not for long: what is not known is not drawn.
  get now() {
    return this.#clock.server + Math.min(performance.now() - this.#clock.page, 2500);
  }

  take(news) {
    // A reply that was a little slow must not move the picture back.
    const shown = this.now;
    this.#clock = { server: !news.whole && Math.abs(shown - news.now) < 100 ? shown : news.now, page: performance.now() };
    this.cursor = news.cursor;
    if (news.whole) this.#ended = none();
    const all = {};
    for (const kind in kept) {
      this.#ended[kind] = this.#ended[kind].concat(news.ended[kind]).slice(-kept[kind]);
      all[kind] = this.#ended[kind].concat(news.open[kind]).sort((a, b) => a.from - b.from || a.id - b.id);
    }
    // A bare load shows as its worker does.
    this.requests = all.requests = all.requests.filter(r => r.purpose !== 'load');
    this.workers = all.workers;
    this.lanes = new Map();
    for (const kind in kept) {
      for (const record of all[kind]) {
        if (!this.lanes.has(record.model)) this.lanes.set(record.model, none());
        this.lanes.get(record.model)[kind].push(record);
      }
    }
    this.#findCuts();
  }

  lane(model) {
    return this.lanes.get(model) ?? none();
  }

  #findCuts() {
    const workers = new Map(this.workers.map(w => [w.id, w]));
    this.cuts = [];
    for (const request of this.requests) {
      request.turns ??= [];
      for (const [i, turn] of request.turns.entries()) {
        turn.freezes = (workers.get(turn.worker)?.freezes ?? []).filter(f => f.from < end(turn) && end(f) > turn.from);
        for (const freeze of turn.freezes) {
          this.cuts.push({ at: freeze.from, request, frozen: true, back: freeze.to < end(turn) - 50 && freeze.to, by: freeze.by ??= this.#cause(request, freeze.from) });
        }
        if (turn.interrupted) this.cuts.push({ at: turn.to, request, back: request.turns[i + 1]?.from, by: turn.by ??= this.#cause(request, turn.to) });
      }
    }
  }

  // cause is the latest request of a higher class that was there when another gave way, or false if none was kept.
  #cause(request, at) {
    const own = this.priority(request.class);
    return this.requests.findLast(r => r.from <= at && end(r) >= at && this.priority(r.class) > own) ?? false;
  }
}
