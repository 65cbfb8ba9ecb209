package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"drayman/internal/serve/trace"
	"drayman/internal/text/size"
	"drayman/internal/text/suggest"
	"drayman/internal/tools/sim"
	"drayman/internal/tools/simulate"
)

// simulateFlags are the flags with a syntax of their own, as they were typed.
type simulateFlags struct{ models, rules, budget, targets []string }

func (f simulateFlags) parse(o *simulate.Options, traces []string) error {
	o.Targets = map[string]sim.Target{}
	for _, flag := range []struct {
		name  string
		texts []string
		parse func(*simulate.Options, string) error
	}{
		{"the trace", traces, parseTrace}, {"--model", f.models, parseModelChange}, {"--map", f.rules, parseMapRule},
		{"--memory", f.budget, parseBudgetChange}, {"--on-time", f.targets, parseOnTime},
	} {
		for _, text := range flag.texts {
			if err := flag.parse(o, text); err != nil {
				return fmt.Errorf("%s %.80q: %w", flag.name, text, err)
			}
		}
	}
	return nil
}

// setters read the values of a list such as "chat,load=2s,hot".
type setters map[string]func(string) error

// parse returns the list's first word.
func (s setters) parse(text string) (string, error) {
	words := strings.Split(text, ",")
	subject := strings.TrimSpace(words[0])
	if subject == "" || strings.Contains(subject, "=") {
		return "", errors.New("it must begin with a model's name")
	}
	for _, word := range words[1:] {
		name, value, _ := strings.Cut(word, "=")
		name = strings.TrimSpace(name)
		if s[name] == nil {
			names := slices.Sorted(maps.Keys(s))
			return "", fmt.Errorf("there is no setting %q%s; there are %s", name, suggest.Hint(name, names), strings.Join(names, ", "))
		}
		if err := s[name](strings.TrimSpace(value)); err != nil {
			return "", fmt.Errorf("%s: %w", name, err)
		}
	}
	return subject, nil
}

// target also reads what a request asks for.
func (s setters) target(text string, t *simulate.Target) error {
	s["key"], s["deadline"] = setText(&t.Key), setDuration(&t.Deadline, time.Millisecond)
	subject, err := s.parse(text)
	t.Model = subject
	if at := strings.LastIndexByte(subject, '@'); at > 0 {
		t.Model, t.Class = subject[:at], subject[at+1:]
	}
	return err
}

func setText(to *string) func(string) error {
	return func(text string) error {
		*to = text
		if text == "" {
			return errors.New("it needs a value")
		}
		return nil
	}
}

func setNumber[N int | float64](to *N, least, most N) func(string) error {
	return func(text string) error {
		n, err := strconv.ParseFloat(text, 64)
		*to = N(n)
		if err != nil || float64(*to) != n || *to < least || *to > most {
			return fmt.Errorf("%q is not a number from %v to %v", text, least, most)
		}
		return nil
	}
}

func setSwitch(to **bool) func(string) error {
	return func(text string) error {
		*to = new(text != "false")
		if text != "" && text != "true" && text != "false" {
			return fmt.Errorf("%q is neither true nor false", text)
		}
		return nil
	}
}

func parseTrace(o *simulate.Options, text string) error {
	kind, list, ok := strings.Cut(text, ":")
	if !ok || (kind != "poisson" && kind != "steady") {
		o.Traces = append(o.Traces, simulate.TraceSource{Name: text})
		return nil
	}
	s := &simulate.Stream{Poisson: kind == "poisson", Count: 100, Prompt: 500, Output: 200}
	o.Traces = append(o.Traces, simulate.TraceSource{Name: text, Stream: s})
	err := setters{
		"every": setDuration(&s.Every, 0), "start": setDuration(&s.Start, 0), "count": setNumber(&s.Count, 1, trace.MaxRows),
		"prompt": setNumber(&s.Prompt, 0, trace.MaxTokens), "output": setNumber(&s.Output, 0, trace.MaxTokens),
	}.target(list, &s.Target)
	if err == nil && s.Poisson && s.Every == 0 {
		return errors.New("it needs the mean gap, such as every=4s")
	}
	return err
}

func isPool(name string) bool {
	index, err := strconv.Atoi(strings.TrimPrefix(name, "gpu"))
	return name == size.RAM || (err == nil && index >= 0 && name == size.GPU(index))
}

func parseModelChange(o *simulate.Options, text string) (err error) {
	var c simulate.ModelChange
	setPool := func(pools *size.Pools, pool string) func(string) error {
		return func(text string) error {
			n, err := size.Parse(text)
			*pools = pools.Max(size.Pools{pool: n})
			return err
		}
	}
	s := setters{
		"memory": setPool(&c.Memory, size.RAM), "gpu0": setPool(&c.Memory, "gpu0"),
		"load": setDuration(&c.Load, time.Millisecond), "slots": setNumber(&c.Slots, 1, 4096),
		"prefill": setNumber(&c.Prefill, 0.01, 1e7), "decode": setNumber(&c.Decode, 0.01, 1e5),
		"hot": setSwitch(&c.Hot), "pinned": setSwitch(&c.Pinned), "resumable": setSwitch(&c.Resumable),
		"asleep": setPool(&c.Asleep, size.RAM), "asleep_gpu0": setPool(&c.Asleep, "gpu0"), "sleeps": setSwitch(&c.Sleeps),
		"sleep": setDuration(&c.Sleep, time.Millisecond), "wake": setDuration(&c.Wake, time.Millisecond),
		"token_cache": func(text string) (err error) { c.TokenBytes, err = size.Parse(text); return err },
		"crowding":    func(text string) error { c.Crowding = new(0.0); return setNumber(c.Crowding, 0, 1)(text) },
	}
	for word := range strings.SplitSeq(text, ",") {
		name, _, _ := strings.Cut(strings.TrimSpace(word), "=")
		if pool := strings.TrimPrefix(name, "asleep_"); isPool(name) {
			s[name] = setPool(&c.Memory, name)
		} else if isPool(pool) {
			s[name] = setPool(&c.Asleep, pool)
		}
	}
	c.Name, err = s.parse(text)
	o.Models = append(o.Models, c)
	return err
}

func parseMapRule(o *simulate.Options, text string) error {
	var r simulate.MapRule
	err := setters{
		"file": setText(&r.File), "from": setText(&r.From),
		"min_prompt": setNumber(&r.MinPrompt, 0, trace.MaxTokens), "max_prompt": setNumber(&r.MaxPrompt, 1, trace.MaxTokens),
		"share": func(text string) (err error) {
			r.Share, err = parseShare(text)
			if err == nil && r.Share > 0 && r.Share <= 1 {
				return nil
			}
			return fmt.Errorf("%q is not a share, such as 30%% or 0.3", text)
		},
	}.target(text, &r.Target)
	o.Rules = append(o.Rules, r)
	return err
}

func parseBudgetChange(o *simulate.Options, text string) error {
	pool, amount, named := strings.Cut(text, "=")
	if !named {
		pool, amount = size.RAM, text
	}
	if !isPool(pool) {
		return errors.New("the pools are ram, gpu0, gpu1 and so on")
	}
	digits, more := strings.CutPrefix(amount, "+")
	digits, less := strings.CutPrefix(digits, "-")
	n, err := size.Parse(digits)
	if less {
		n = -n
	}
	o.Budget = append(o.Budget, simulate.BudgetChange{Pool: pool, Bytes: n, Relative: more || less})
	return err
}

func parseOnTime(o *simulate.Options, text string) error {
	class, limit, _ := strings.Cut(text, "=")
	var t sim.Target
	for part := range strings.SplitSeq(limit, "+") {
		set := setDuration(&t.Plus, time.Millisecond)
		part, times := strings.CutSuffix(strings.TrimSpace(part), "x")
		if times {
			set = setNumber(&t.Times, 1, 1e6)
		}
		if set(part) != nil {
			return errors.New("write it like interactive=3x, batch=10m or interactive=2x+1s")
		}
	}
	o.Targets[class] = t
	return nil
}
