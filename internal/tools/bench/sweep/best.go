package sweep

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gofrs/flock"

	"drayman/internal/sys/atomicfile"
	"drayman/internal/text/textfile"
)

const (
	bestName = "best_known.json"
	maxBest  = 16 << 20
)

var gated = regexp.MustCompile(`^(prefill_\d+|decode_C\d+)$`)

// FindBest returns the default best-known file. With a card, that is a
// project's file, in which the card is a key. Without one, it is this machine's
// own, in the state folder.
func FindBest(card, out, stateDir string) (string, error) {
	if card == "" {
		return filepath.Join(stateDir, bestName), nil
	}
	for _, folder := range []string{".", "bench", filepath.Dir(out)} {
		if _, err := os.Stat(filepath.Join(folder, bestName)); err == nil {
			return filepath.Abs(filepath.Join(folder, bestName))
		}
	}
	return filepath.Abs(bestName)
}

// bestKnown holds the baselines, which are kept in two files. The first maps
// card to metric to number, and other programs share it. It cannot say which
// model a number is for, so the second records that, and holds the figures of
// other models on the same card.
type bestKnown struct {
	path    string
	cards   map[string]any
	origins origins
}

type origins struct {
	Version int      `json:"version"`
	Figures []figure `json:"figures"`
}

type figure struct {
	Card   string    `json:"card"`
	Metric string    `json:"metric"`
	Value  float64   `json:"value"`
	All    []float64 `json:"all"`
	Listed bool      `json:"listed"` // it was written to the shared file too
	Origin Origin    `json:"origin"`
}

func originsPath(best string) string { return strings.TrimSuffix(best, ".json") + ".origins.json" }

func readBest(path string) (*bestKnown, error) {
	b := &bestKnown{path: path, cards: map[string]any{}, origins: origins{Version: version}}
	if path == "" {
		return b, nil
	}
	text, err := textfile.Read(path, maxBest)
	if errors.Is(err, fs.ErrNotExist) {
		return b, nil
	}
	if err == nil {
		err = textfile.DecodeJSON(path, text, &b.cards)
	}
	err = cmp.Or(err, checker{path, text}.cards(b.cards))
	if err != nil {
		return nil, err
	}
	if err := textfile.ReadJSON(originsPath(path), maxBest, &b.origins); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if b.origins.Version != version {
		return nil, fmt.Errorf("%s has version %d, and this drayman reads %d; upgrade it", originsPath(path), b.origins.Version, version)
	}
	return b, nil
}

func (c checker) cards(cards map[string]any) error {
	const shape = `a best-known file maps each card to its figures, as in {"rtx3090": {"decode_C1": 63.7}}`
	if cards == nil {
		return c.fault("", shape)
	}
	for _, card := range slices.Sorted(maps.Keys(cards)) {
		metrics, ok := cards[card].(map[string]any)
		if !ok && !strings.HasPrefix(card, "_") {
			return c.fault(card, shape)
		}
		for _, key := range slices.Sorted(maps.Keys(metrics)) {
			if rate, _ := metrics[key].(float64); gated.MatchString(key) && metrics[key] != nil && rate <= 0 {
				return c.fault(card+"."+key, "it must be a number of tokens a second, above zero and without quotes")
			}
		}
	}
	return nil
}

func (b *bestKnown) card(name string) map[string]any {
	if metrics, ok := b.cards[name].(map[string]any); ok {
		return metrics
	}
	return map[string]any{}
}

// baseline is what a figure is compared with. Its value is zero if there is
// none.
type baseline struct {
	value  float64
	all    []float64
	note   string
	answer int  // the length of its answers; zero if they ended by themselves, or if that is not recorded
	taken  bool // the shared file's number is another model's
}

const unrecorded = "the baseline's model and engine are not recorded"

func (b *bestKnown) lookup(card, metric string, run Origin) baseline {
	listed, _ := b.card(card)[metric].(float64)
	if listed == 0 {
		return baseline{} // deleting a number from the file resets the baseline
	}
	var own, owner *figure
	for i, f := range b.origins.Figures {
		current := f.Listed && f.Value == listed
		switch {
		case f.Card != card || f.Metric != metric:
		case f.Origin.same(run) && (current || !f.Listed):
			own = &b.origins.Figures[i]
		case current:
			owner = &b.origins.Figures[i]
		}
	}
	switch {
	case own != nil:
		return baseline{own.Value, own.All, differs(own.Origin, run, metric), own.Origin.Answer, !own.Listed}
	case owner != nil && owner.Origin.HardwareID != run.HardwareID:
		return baseline{note: "the card's figure was not measured on this hardware", taken: true}
	case owner != nil && owner.Origin.Model == run.Model:
		return baseline{note: "the card's figure is of other weights under this name", taken: true}
	case owner != nil:
		return baseline{note: "the card's figure is of another model, " + owner.Origin.Model, taken: true}
	}
	return baseline{value: listed, note: unrecorded}
}

// differs describes how a baseline's launch differs from this one, or returns
// "".
func differs(was, now Origin, metric string) string {
	var ways []string
	if was.Engine != now.Engine {
		ways = append(ways, "another engine ("+was.Engine+")")
	}
	if was.Arguments != now.Arguments {
		ways = append(ways, "other arguments")
	} else if was.Fingerprint != now.Fingerprint && len(ways) == 0 {
		ways = append(ways, "other arguments, environment or libraries")
	}
	if was.Config != now.Config && was.Config != "" && now.Fingerprint == "" {
		// A server at a URL reports few of its arguments, so the label may be the
		// only sign of a change.
		ways = append(ways, "another config ("+was.Config+")")
	}
	if was.Answer != now.Answer && strings.HasPrefix(metric, "decode") {
		ways = append(ways, "answers of another length")
	}
	if len(ways) == 0 {
		return ""
	}
	return "the baseline had " + strings.Join(ways, " and ")
}

// updateBest updates the best-known file from a result. It adds missing
// figures, raises those that were beaten and, if the result was accepted,
// lowers those that it fell short of. It returns the keys that changed.
func updateBest(path string, r *Result) (raised []string, err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	// Runs on other cards may end at the same time. If the folder cannot be
	// locked, the write is still atomic.
	if lock := flock.New(filepath.Dir(path), flock.SetFlag(os.O_RDONLY)); lock.Lock() == nil {
		defer lock.Close()
	}
	b, err := readBest(path)
	if err != nil {
		return nil, err
	}
	raised = b.raise(r)
	if len(raised) == 0 {
		return nil, nil
	}
	if err := writeJSON(originsPath(path), b.origins); err != nil {
		return nil, err
	}
	return raised, writeJSON(path, b.cards)
}

func (b *bestKnown) raise(r *Result) (raised []string) {
	run := r.Drayman.Origin
	for _, key := range r.Gates.Keys() {
		base, rate := b.lookup(r.Card, key, run), r.Gates[key].Value
		beats := rate > base.value && (r.Drayman.Options.UpdateBest || !r.accepted()) // --accept alone adds none
		if _, stoodIn := r.Drayman.Earlier[key]; stoodIn && r.Gates[key].Verdict == Fail {
			beats = beats && r.accepted() // a regression becomes the baseline only with --accept
		}
		if lowers := r.accepted() && rate < base.value; !beats && !lowers {
			continue
		}
		b.origins.Figures = slices.DeleteFunc(b.origins.Figures, func(f figure) bool { return f.Card == r.Card && f.Metric == key && f.Origin.same(run) })
		b.origins.Figures = append(b.origins.Figures, figure{r.Card, key, rate, r.metric(key).All, !base.taken, run})
		raised = append(raised, key)
		if !base.taken {
			b.set(r.Card, key, rate)
		}
	}
	return raised
}

// writeJSON replaces a file atomically. It keeps the file's mode, and writes
// through a symbolic link.
func writeJSON(path string, v any) error {
	data, err := encode(v)
	if err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode()
		if !mode.IsRegular() {
			return fmt.Errorf("%s is not a plain file; name one that can be replaced", path)
		}
		path, err = filepath.EvalSymlinks(path)
		if err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(path, data, mode)
}

// CheckOutput refuses an output that would replace a file that the run reads.
func (o *Options) CheckOutput(flag, output string) error {
	inputs := []string{o.Trace}
	if o.BestKnown != "" {
		inputs = append(inputs, o.BestKnown, originsPath(o.BestKnown))
	}
	for _, input := range inputs {
		if SameFile(output, input) {
			return fmt.Errorf("%s would replace %s, which the run reads; name another file", flag, input)
		}
	}
	return nil
}

// SameFile reports whether two paths lead to one file, which need not exist yet.
func SameFile(a, b string) bool {
	if a == "" || b == "" {
		return false
	}
	first, _ := os.Stat(a)
	second, _ := os.Stat(b)
	a, _ = filepath.Abs(a) // without a working folder, nothing can be written either
	b, _ = filepath.Abs(b)
	return a == b || first != nil && second != nil && os.SameFile(first, second)
}
