package campaign

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"drayman/internal/model/hub"
	"drayman/internal/text/phrase"
	"drayman/internal/text/progress"
	"drayman/internal/tools/campaign/screen"
)

// Scout finds models and reads about them. Read and Revision are called concurrently.
type Scout interface {
	// List yields the candidates of every source. After a source's error it goes on with the next.
	// A candidate has only what its listing tells, which for a named model is its Source.
	List(context.Context) iter.Seq2[Candidate, error]
	// Revision returns a model's commit, or "" if only Read can tell.
	Revision(context.Context, hub.Source) string
	Read(context.Context, hub.Source) (screen.Facts, error)
	Judge(screen.Facts, Settings) screen.Verdict
}

// Hubs is the Scout of the real hubs and the local disk.
type Hubs struct {
	File     *File
	Machine  *screen.Machine // needed for a local target
	Progress progress.Reporter
}

// List implements Scout.
func (h Hubs) List(ctx context.Context) iter.Seq2[Candidate, error] {
	return func(yield func(Candidate, error) bool) {
		for _, s := range h.File.Sources {
			for src := range s.named() {
				if !yield(Candidate{Source: src}, nil) {
					return
				}
			}
			if s.Search == nil {
				continue
			}
			for info, err := range hub.Search(ctx, *s.Search, h.Progress) {
				if errors.Is(err, hub.ErrCutShort) {
					progress.Note(h.Progress, err.Error())
				} else if !yield(Candidate{info.Source(), info.Commit, info.Modified, info.Task}, err) {
					return
				}
			}
		}
	}
}

// Revision implements Scout. It ignores errors, because Read then reports them
// and can tell a bad model from a hub that is down.
func (h Hubs) Revision(ctx context.Context, src hub.Source) string {
	client, err := hub.New(src)
	if err != nil || src.Local() {
		return ""
	}
	snapshot, _ := client.WaitingOutLimits(h.Progress).Resolve(ctx)
	return snapshot.Commit
}

// Read implements Scout.
func (h Hubs) Read(ctx context.Context, src hub.Source) (screen.Facts, error) {
	return screen.Read(ctx, src.String(), h.Progress)
}

// Judge implements Scout.
func (h Hubs) Judge(f screen.Facts, t Settings) screen.Verdict {
	target := t.screening(h.Machine)
	if m := t.Fleet.machine; m != nil && t.GPUs > len(m.GPUs) {
		return screen.Verdict{Answer: screen.No, Code: screen.TooLarge, Reason: fmt.Sprintf("the target asks for %s, and this kind has %d", phrase.Count(t.GPUs, "card"), len(m.GPUs))}
	}
	return h.File.Tables.Judge(f, target)
}

func (t Settings) screening(here *screen.Machine) screen.Target {
	target := screen.Target{Card: t.Card, Framework: t.Framework, GPUs: t.GPUs, Context: t.Context, Dtype: t.DType}
	if t.own() {
		target.Machine = new(*cmp.Or(t.Fleet.machine, here))
		target.Machine.Args = t.Local.Args
	}
	return target
}

// Check says what is wrong with a local target on this machine, such as more cards than it has.
func (h Hubs) Check() error {
	for _, t := range h.File.Targets {
		if t.Kind == KindFleet {
			continue
		}
		if err := h.File.Tables.Check(t.screening(h.Machine)); err != nil {
			return fmt.Errorf("target %q: %w", t.Name, err)
		}
	}
	return nil
}
