package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"drayman/internal/sys/sleep"
	"drayman/internal/tools/bench"
)

const (
	identicalOutputs = 100
	cutsPerPrompt    = 5
	slicedPrompt     = 200 // long enough to be read in slices
	byEviction       = "eviction"
	bySlot           = "slot"
)

// trialSet is the interrupted outputs of one model.
type trialSet struct {
	Model   string  `json:"model"`
	Skipped string  `json:"skipped,omitempty"`
	Wanted  int     `json:"wanted"`
	Trials  []trial `json:"trials"`
	// Defaults says that the model had a shared cache and drafts, with which identical text is not promised.
	Defaults bool `json:"defaults,omitempty"`
}

type trial struct {
	Means string `json:"means"`
	After int    `json:"after_pieces"` // of text, when the other request was sent; 0 is during the prompt
	// Interrupted says that drayman counted an interruption, and replaced the worker exactly if Means says so.
	Interrupted bool   `json:"interrupted"`
	Identical   bool   `json:"identical"`
	Difference  string `json:"difference,omitempty"`
}

// subject is a model whose output is interrupted.
type subject struct {
	model
	title   string
	tokens  int
	penalty float64 // keeps random weights from repeating one letter, in which a lost one would not show
	prompt  func(i int) message
	// defaults leaves its slots and drafts to drayman.
	defaults bool
}

var (
	topics = []string{"a lighthouse", "the moon", "a stubborn goat", "volcanoes", "a lost key", "Zürich", "honey bees"}
	forms  = []string{"Tell a story about %s.", "Write a poem about %s.", "List five facts about %s."}
)

func (h *harness) identical(ctx context.Context) error {
	if !slices.Contains(h.servers, drayman) {
		return nil
	}
	m := chatModel
	m.hot = false
	subjects := []subject{{model: m, title: "generated, 100 MB", tokens: 32, penalty: 2, prompt: func(i int) message {
		return prompt(random(1, workStream, i), []int{shortPrompt, shortPrompt, shortPrompt, slicedPrompt}[i%4])
	}}}
	var sets []trialSet
	if trained, err := h.realModel(ctx); err != nil {
		h.say("%s is skipped: %v", realName, err)
		sets = append(sets, trialSet{Model: realName, Skipped: "it could not be pulled"})
	} else {
		task := func(i int) message { return user(fmt.Sprintf(forms[i%len(forms)], topics[i%len(topics)])) }
		subjects = append(subjects,
			subject{model: trained, title: realName, tokens: 16, prompt: task},
			subject{model: trained, title: realName + ", default settings", tokens: 16, prompt: task, defaults: true})
	}
	for _, sub := range subjects {
		pair := setup{models: []model{sub.model, {name: "tiny"}}, oneFits: true, defaults: sub.defaults, adjust: forCuts}
		err := h.withDrayman(ctx, pair, func(s *server) error {
			set, err := h.interruptAll(ctx, s, sub)
			if err != nil {
				return err
			}
			sets = append(sets, set)
			s.Trials = sets
			return h.keep(s.result)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// forCuts makes every swap an eviction, so that a reply has to go on in another process. Unless the defaults are
// being measured, it also turns drafts off, as the promise of identical text asks.
func forCuts(config object, set setup) {
	for _, m := range config["models"].(object) {
		m.(object)["sleep"] = "never"
		if !set.defaults {
			m.(object)["speculation"] = false
		}
	}
}

// interruptAll goes on until enough outputs really were interrupted, or too many were not.
func (h *harness) interruptAll(ctx context.Context, s *server, sub subject) (trialSet, error) {
	set := trialSet{Model: sub.title, Wanted: cmp.Or(h.samples, identicalOutputs), Defaults: sub.defaults}
	var c completion
	var want bench.Sample
	for i, cut := 0, 0; cut < set.Wanted && i-cut <= set.Wanted/2; i++ {
		if i%cutsPerPrompt == 0 {
			// The reference is interactive, so that it takes none of the paths that are being tested.
			c = ask(sub.name, sub.prompt(i/cutsPerPrompt), sub.tokens)
			c.penalty = sub.penalty
			want = s.call(ctx, c.request())
			c.model = s.in("batch", sub.name)
			if err := s.require("an uninterrupted request", want); err != nil {
				return set, err
			}
		}
		t, err := s.interrupt(ctx, sub.name, c, want, []string{byEviction, bySlot}[i%2], random(1, chatStream, i))
		if err != nil {
			return set, err
		}
		set.Trials = append(set.Trials, t)
		if t.Interrupted {
			cut++
		}
		if !t.Identical || !t.Interrupted || cut%10 == 0 {
			h.say("%s: %d of %d interrupted; the last: %+v", sub.title, cut, set.Wanted, t)
		}
	}
	return set, nil
}

// interrupt repeats c, and sends an interactive request at a random moment: in its prompt one time in
// five, otherwise in the first two thirds of its output.
func (s *server) interrupt(ctx context.Context, name string, c completion, want bench.Sample, means string, r *rand.Rand) (trial, error) {
	t := trial{Means: means}
	perToken := (want.Total - want.First) / float64(max(want.Output-1, 1))
	delay := (0.1 + 0.4*r.Float64()) * min(want.First, float64(want.Prompt)*perToken/4) // First may include a load
	if r.IntN(5) > 0 {
		t.After, delay = 1+r.IntN(max(want.Output*2/3, 1)), r.Float64()*perToken
	}
	other := ask(map[string]string{byEviction: "tiny", bySlot: name}[means], user("Hi"), 1)
	before, err := s.modelStatus(ctx, name)
	if err != nil {
		return t, err
	}
	var answer bench.Sample
	var intruder sync.WaitGroup
	req := c.request()
	req.OnText = func(pieces int) {
		if pieces == t.After {
			intruder.Go(func() {
				sleep.For(ctx, time.Duration(delay*float64(time.Millisecond)))
				answer = s.call(ctx, other.request())
			})
		}
	}
	req.OnText(0)
	got := s.call(ctx, req)
	intruder.Wait()
	after, err := s.modelStatus(ctx, name)
	if err := cmp.Or(err, s.require("an interrupting request", answer)); err != nil {
		return t, err
	}
	replaced := before.Get("workers.0.pid").Int() != after.Get("workers.0.pid").Int()
	t.Interrupted = after.Get("interruptions").Int() > before.Get("interruptions").Int() && replaced == (means == byEviction)
	t.Difference = difference(got, want)
	t.Identical = t.Difference == ""
	if after.Get("workers.#").Int() == 0 { // it ended before it was evicted; the next trial needs its model
		err = s.require("a reload", s.call(ctx, ask(name, user("Hi"), 1).request()))
	}
	return t, err
}

func difference(got, want bench.Sample) string {
	describe := func(s bench.Sample) string {
		return fmt.Sprintf("%q (%d + %d tokens, %s)", s.Text, s.Prompt, s.Output, s.Finish)
	}
	if got.Error != "" || describe(got) == describe(want) {
		return got.Error
	}
	return describe(got) + " instead of " + describe(want)
}
