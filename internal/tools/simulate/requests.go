package simulate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"time"

	"drayman/internal/config"
	"drayman/internal/serve/trace"
	"drayman/internal/text/phrase"
	"drayman/internal/text/suggest"
	"drayman/internal/tools/sim"
)

// longestReplay keeps the virtual clock far from overflow.
const longestReplay = 10 * 365 * 24 * time.Hour

// TraceSource is a trace file, a state folder, or a stream of generated requests.
type TraceSource struct {
	Name   string // as it was typed
	Stream *Stream
}

// Stream generates identical requests. The scheduler knows their length, as their max_tokens.
type Stream struct {
	Target
	Poisson               bool // the gaps are random, and Every is their mean
	Start, Every          time.Duration
	Count, Prompt, Output int
}

// Target is what requests ask for. What is empty stays as the trace has it.
type Target struct {
	Model, Class, Key string
	Deadline          time.Duration
}

// MapRule sends some rows of a trace to a target. The first rule that matches a
// row applies.
type MapRule struct {
	Target
	File, From           string // only rows of this trace, and of this recorded model
	MinPrompt, MaxPrompt int
	Share                float64 // of the rows that meet the conditions; zero is all
}

func (r MapRule) reads(name string) bool {
	return r.File == "" || filepath.Clean(r.File) == filepath.Clean(name) || r.File == filepath.Base(name)
}

// buildRequests merges the traces, each starting at time zero.
func (s *simulation) buildRequests(ctx context.Context) error {
	sources := s.Traces
	if len(sources) == 0 {
		sources = []TraceSource{{Name: s.StateDir}}
	}
	for _, rule := range s.Rules {
		if !slices.ContainsFunc(sources, func(t TraceSource) bool { return t.Stream == nil && rule.reads(t.Name) }) {
			return fmt.Errorf("--map %s applies to none of the files; its `file` must be a trace's path or last name", rule.Model)
		}
		if _, err := s.resolveTarget(rule.Target); err != nil {
			return fmt.Errorf("--map: %w", err)
		}
	}
	for i, source := range sources {
		random := rand.New(rand.NewPCG(s.Seed, uint64(i)))
		var err error
		if source.Stream != nil {
			err = s.addStream(source, random)
		} else {
			err = s.addFile(ctx, source, random)
		}
		if err != nil {
			return err
		}
	}
	if len(s.scenario.Requests) == 0 {
		return errors.New("no request is left to replay; loosen --map or --span")
	}
	slices.SortStableFunc(s.scenario.Requests, func(a, b sim.Request) int { return cmp.Compare(a.At, b.At) })
	return nil
}

func (s *simulation) addStream(source TraceSource, random *rand.Rand) error {
	stream := source.Stream
	at := stream.Start
	for range stream.Count {
		gap := stream.Every
		if stream.Poisson {
			at, gap = at+time.Duration(random.ExpFloat64()*float64(gap)), 0
		}
		a := trace.Arrival{Prompt: stream.Prompt, Output: stream.Output, MaxTokens: stream.Output}
		if err := s.add(at, stream.Target, a); err != nil {
			return fmt.Errorf("%s: %w", source.Name, err)
		}
		at += gap
	}
	return nil
}

func (s *simulation) addFile(ctx context.Context, source TraceSource, random *rand.Rand) error {
	read, err := trace.Load(ctx, source.Name, trace.Options{Span: s.Span, Unit: s.TimeUnit, Progress: func(share float64) { s.Progress("reading", share) }})
	if len(s.Traces) == 0 && (errors.Is(err, trace.ErrEmpty) || errors.Is(err, os.ErrNotExist)) {
		return fmt.Errorf("no requests have been recorded in %s yet; serve some first, or name a trace", source.Name)
	} else if err != nil {
		return err
	}
	if read.Doubt != "" {
		s.warn("%s: %s", source.Name, read.Doubt)
	}
	arrivals := read.Arrivals
	rules := slices.DeleteFunc(slices.Clone(s.Rules), func(r MapRule) bool { return !r.reads(source.Name) })
	typical, unmapped := typicalOutputs(arrivals), 0
	removed := map[string]int{} // requests for models that are no longer configured
	for _, a := range arrivals {
		at := a.At.Sub(arrivals[0].At)
		if a.Outcome == trace.Rejected {
			continue
		}
		if a.Outcome != trace.Answered {
			a.Output = min(typical[a.Model], cmp.Or(max(a.MaxTokens, 0), typical[a.Model]))
		}
		target := route(a, rules, random.Float64())
		if read.ForeignModels && target.Model == a.Model && !s.hasModel(a.Model) {
			target.Model = "" // as if the row named none
		}
		if target.Model == "" && len(rules) > 0 {
			unmapped++
		} else if len(s.Traces) == 0 && target.Model == a.Model && !s.hasModel(a.Model) {
			removed[a.Model]++
		} else if err := s.add(at, target, a); err != nil {
			return fmt.Errorf("%s: %w", source.Name, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(removed)) {
		s.warn("left out %s for %q, which is not configured now; --map OTHER,from=NAME sends them elsewhere",
			phrase.Count(removed[name], "request"), name)
	}
	if unmapped > 0 {
		s.warn("%s: left out %s that no --map takes", source.Name, phrase.Count(unmapped, "row"))
	}
	return nil
}

func (s *simulation) hasModel(name string) bool {
	_, given := s.scenario.Models[name]
	_, _, configured := s.cfg.Resolve(name)
	return given || configured
}

// typicalOutputs returns each model's median reply length, which is used for
// requests that never finished.
func typicalOutputs(arrivals []trace.Arrival) map[string]int {
	lengths := map[string][]int{}
	for _, a := range arrivals {
		if a.Outcome == trace.Answered {
			lengths[a.Model] = append(lengths[a.Model], a.Output)
		}
	}
	typical := map[string]int{}
	for model, all := range lengths {
		slices.Sort(all)
		typical[model] = all[len(all)/2]
	}
	return typical
}

// route applies the rules to a row. All shares use the same random draw from 0
// to 1, so that rules of 30% and 70% cover every row.
func route(a trace.Arrival, rules []MapRule, draw float64) Target {
	recorded := Target{a.Model, a.Class, a.Key, min(time.Duration(a.DeadlineMs), longestReplay/time.Millisecond) * time.Millisecond}
	prompt := cmp.Or(a.Prompt, a.Rough)
	for _, r := range rules {
		if (r.From != "" && r.From != a.Model) || prompt < r.MinPrompt || (r.MaxPrompt > 0 && prompt > r.MaxPrompt) {
			continue
		}
		draw -= cmp.Or(r.Share, 1)
		if draw < 0 {
			return Target{r.Model, cmp.Or(r.Class, recorded.Class), cmp.Or(r.Key, recorded.Key), cmp.Or(r.Deadline, recorded.Deadline)}
		}
	}
	return recorded
}

// resolveTarget turns an alias into its model, and fills in what is missing.
func (s *simulation) resolveTarget(t Target) (Target, error) {
	models := s.scenario.Settings.Models
	if t.Model == "" {
		if len(models) != 1 {
			return t, errors.New("its rows name no model that is known here; say which with --map MODEL[@CLASS], and add one that is not configured with --model")
		}
		t.Model = models[0].Name
	}
	if _, ok := s.scenario.Models[t.Model]; !ok {
		m, class, ok := s.cfg.Resolve(t.Model)
		if !ok {
			return t, fmt.Errorf("there is no model %.60q%s; add it with --model NAME,memory=SIZE, or send its rows elsewhere with --map OTHER,from=NAME",
				t.Model, suggest.Hint(t.Model, slices.Sorted(maps.Keys(s.scenario.Models))))
		}
		t.Model, t.Class = m.Name, cmp.Or(t.Class, class)
	}
	t.Class = cmp.Or(t.Class, s.cfg.Keys[t.Key].Class, s.cfg.Models[t.Model].Class, config.Interactive)
	return t, s.checkClass(t.Class)
}

func (s *simulation) add(at time.Duration, t Target, a trace.Arrival) error {
	t, err := s.resolveTarget(t)
	switch {
	case err != nil:
		return err
	case s.Span > 0 && at > s.Span:
		return nil
	case float64(at)/min(s.Rate, 1) > float64(longestReplay):
		return errors.New("the replay would last over ten years; check its times and --rate, or cut it with --span")
	case len(s.scenario.Requests) == trace.MaxRows:
		return fmt.Errorf("a replay may have at most %d requests; cut it with --span", trace.MaxRows)
	}
	// Learned speeds are based on the estimated size of the prompt, and the
	// others on its true size.
	prompt := cmp.Or(a.Prompt, a.Rough)
	if s.scenario.Models[t.Model].Known.Prompt.Weight > 0 {
		prompt = cmp.Or(a.Rough, a.Prompt)
	}
	if a.Prompt > 0 {
		prompt -= prompt * min(a.Cached, a.Prompt) / a.Prompt
	}
	s.scenario.Requests = append(s.scenario.Requests, sim.Request{
		At: time.Duration(float64(at) / s.Rate), Model: t.Model, Class: t.Class, Key: t.Key, Deadline: t.Deadline,
		Prompt: prompt, Prefix: a.Prefix, Output: a.Output, MaxTokens: a.MaxTokens,
	})
	return nil
}
