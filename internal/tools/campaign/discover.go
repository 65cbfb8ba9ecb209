package campaign

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"sync"
	"time"

	"drayman/internal/tools/campaign/screen"
)

const (
	// Candidates are processed in batches, which bounds memory and needs only one
	// disk sync for each batch.
	batchSize = 64
	readers   = 4
	// maxUnread is the number of consecutive unreadable models at which the hub
	// is assumed to be down.
	maxUnread     = 8
	progressEvery = 10 * time.Second
)

// sighting is a candidate, with its facts if the policy allowed it to be read.
type sighting struct {
	Candidate
	facts *screen.Facts
	read  bool // the facts are new
	err   error
}

// look fills in a sighting with as few hub requests as possible. It reuses the
// facts from an earlier run if the model has not changed.
func (a *Agent) look(ctx context.Context, s *sighting) {
	bare := s.Revision == "" && s.Modified.IsZero()
	if s.facts != nil && bare {
		s.Revision = a.Scout.Revision(ctx, s.Source)
	}
	// Compare times if there is no revision, as in ModelScope's search results.
	if f := s.facts; f != nil && (s.Revision != "" && s.Revision == f.Revision || s.Revision == "" && !bare && s.Modified.Equal(f.Info.Modified)) {
		s.complete()
		return
	}
	s.facts = nil
	if status, _ := a.File.Policy.admit(a.Clock.Now(), s.Candidate); status != Queued {
		return
	}
	facts, err := a.Scout.Read(ctx, s.Source)
	s.err = err
	if err == nil {
		if !s.Modified.IsZero() {
			facts.Info.Modified = s.Modified
		}
		facts.Source, s.facts, s.read = s.Source.String(), &facts, true
		s.complete()
	}
}

func (s *sighting) complete() {
	s.Revision, s.Task = cmp.Or(s.facts.Revision, s.Revision), cmp.Or(s.Task, s.facts.Info.Task)
	if s.Modified.IsZero() {
		s.Modified = s.facts.Info.Modified
	}
}

// judge applies the policy and the screening to a sighting, and returns its
// intent for one target.
func (a *Agent) judge(s sighting, t Settings) Intent {
	now := a.Clock.Now()
	i := newIntent(a.File, t, s.Candidate, now)
	i.Status, i.Reason = a.File.Policy.admit(now, s.Candidate)
	if s.Source.Local() && !t.own() {
		i.Status, i.Reason = ScreenedOut, "it is on this machine, and the target fetches models from a hub"
		i.Screening = screen.Verdict{Answer: screen.No, Code: screen.NotFound, Reason: i.Reason}
		return i
	}
	if s.facts == nil {
		if i.Status == Queued { // it reached min_age after it was listed, so it was not read
			i.Status, i.Reason = AgeDeferred, "too new when it was listed"
		}
		return i
	}
	i.Screening = a.Scout.Judge(*s.facts, t)
	if i.Status == Queued {
		i.Status, i.Reason = a.File.Policy.accept(i.Screening)
	}
	return i
}

// survey is one pass over the campaign's sources.
type survey struct {
	*Agent
	targets        []Settings
	visit          func(Intent, []Intent) ([]entry, error)
	batch          []sighting
	models         int
	unread, inARow int
	firstUnread    error
	said           time.Time
}

// run calls visit with each intent that the sources call for and its
// repository's history, and stores the entries that visit returns. A source or
// model that cannot be read does not stop the others.
func (s *survey) run(ctx context.Context) (err error) {
	s.targets, err = s.Agent.targets(ctx)
	if err != nil {
		return err
	}
	var errs []error
	s.said = s.Clock.Now()
	for c, err := range s.Scout.List(ctx) {
		if err != nil {
			errs = append(errs, err)
		} else {
			s.batch = append(s.batch, sighting{Candidate: c})
			if len(s.batch) == batchSize {
				if err := s.flush(ctx); err != nil {
					return err
				}
			}
		}
	}
	if err := s.flush(ctx); err != nil {
		return err
	}
	if s.unread > 0 {
		errs = append(errs, fmt.Errorf("%d of %d models could not be read, and are left for the next run: %w", s.unread, s.models, s.firstUnread))
	}
	return errors.Join(errs...)
}

func (s *survey) flush(ctx context.Context) (err error) {
	batch := s.batch
	s.batch = s.batch[:0]
	for n := range batch {
		batch[n].facts, err = s.Store.facts(ctx, batch[n].Source.String())
		if err != nil {
			return err
		}
	}
	down := s.lookAtAll(ctx, batch)
	var entries []entry
	var read []screen.Facts
	for _, seen := range batch {
		if seen.err != nil {
			continue
		} else if seen.read && seen.facts.Lasting() {
			read = append(read, *seen.facts)
		}
		history, err := s.Store.history(ctx, repoKey(seen.Source))
		if err != nil {
			return err
		}
		for _, t := range s.targets {
			more, err := s.visit(s.judge(seen, t), history)
			if err != nil {
				return err
			}
			entries = append(entries, more...)
		}
	}
	return cmp.Or(s.Store.enter(ctx, entries, read), ctx.Err(), down)
}

// lookAtAll calls look concurrently for a batch. It returns an error if the hub
// seems to be down.
func (s *survey) lookAtAll(ctx context.Context, batch []sighting) (down error) {
	var wg sync.WaitGroup
	var mu sync.Mutex
	slots := make(chan struct{}, readers)
	for n := range batch {
		slots <- struct{}{}
		mu.Lock()
		batch[n].err = down
		mu.Unlock()
		wg.Go(func() {
			defer func() { <-slots }()
			if batch[n].err == nil {
				s.look(ctx, &batch[n])
				mu.Lock()
				defer mu.Unlock()
				down = cmp.Or(down, s.count(batch[n]))
			}
		})
	}
	wg.Wait()
	return down
}

func (s *survey) count(seen sighting) error {
	s.models++
	if now := s.Clock.Now(); now.Sub(s.said) >= progressEvery {
		s.said = now
		s.Say(fmt.Sprintf("sources: %d models so far", s.models))
	}
	if seen.err == nil {
		s.inARow = 0
		return nil
	}
	s.unread, s.inARow, s.firstUnread = s.unread+1, s.inARow+1, cmp.Or(s.firstUnread, seen.err)
	if s.inARow >= maxUnread {
		return fmt.Errorf("reading the sources: %w", seen.err)
	}
	return nil
}

// discover reads the sources and stores the intents that follow from them.
func (a *Agent) discover(ctx context.Context) error {
	added := 0
	s := survey{Agent: a, visit: func(want Intent, history []Intent) ([]entry, error) {
		entries := merge(want, history)
		for _, e := range entries {
			if e.Status == Queued && !e.from.Waiting() {
				added++
			}
		}
		return entries, nil
	}}
	if err := s.run(ctx); err != nil {
		return err
	}
	a.Say(fmt.Sprintf("sources: %d listed, %d newly queued", s.models, added))
	if a.File.OnFleet() {
		if err := a.Store.withdrawKinds(ctx, a.File, s.targets, a.Clock.Now()); err != nil {
			return err
		}
	}
	return a.Store.withdraw(ctx, a.File, a.Clock.Now())
}

// Forecast is what a run would do with one model on one target.
type Forecast struct {
	Source   string `json:"source"`
	Revision string `json:"revision,omitempty"`
	Target   string `json:"target"`
	Kind     string `json:"kind,omitempty"` // of hardware, on a fleet
	// Screening is empty if the policy excluded the model before it was read.
	Screening screen.Verdict `json:"screening,omitzero"`
	// Status is the status that the intent has or would get. A waiting one would
	// be submitted.
	Status Status `json:"status"`
	Reason string `json:"reason"`
}

// Plan is a dry run that screens every candidate for every target. It calls no
// target, and stores only the models' facts, which a later run reuses. The
// fields Targets, Lock and Chance may be unset.
func (a *Agent) Plan(ctx context.Context, show func(Forecast) error) error {
	seed, shown := maphash.MakeSeed(), map[uint64]bool{}
	targets := map[string]Settings{}
	for _, t := range a.File.Targets {
		targets[t.Name] = t
	}
	s := survey{Agent: a, visit: func(want Intent, history []Intent) ([]entry, error) {
		key := maphash.String(seed, want.ID)
		if shown[key] {
			return nil, nil
		}
		shown[key] = true
		i := want
		for _, old := range history {
			if old.ID == want.ID {
				i = renew(old, want)
			}
		}
		if i.Status.Waiting() {
			if to, why := needless(i, targets[want.Target], a.File.Targets, history); why != "" {
				i.Status, i.Reason = to, why
			}
		}
		kind := ""
		if targets[want.Target].Kind == KindFleet {
			kind = want.Card
		}
		return nil, show(Forecast{want.Source, want.Revision, want.Target, kind, want.Screening, i.Status, cmp.Or(i.Reason, want.Reason)})
	}}
	return s.run(ctx)
}
