package sweep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"drayman/internal/tools/bench"
)

const (
	// longPrefix is the number of random tokens before the question in the
	// long-context level, which needs a context above longContext.
	longPrefix, longContext = 32768, 40000
	// longestAnswer is the token limit for an answer that should end by itself.
	// Without one, servers apply a small limit of their own.
	longestAnswer = 8192
)

// level is one decode measurement: a number of concurrent streams.
type level struct {
	key        string
	streams    int
	firstRound int
	long       bool
}

func (r *runner) levels() (levels []level) {
	for _, c := range r.Options.levels() {
		levels = append(levels, level{key: fmt.Sprintf("C%d", c), streams: c})
	}
	o := &r.Options
	byProtocol := o.URL != "" && !o.openLoop() && !r.fitted.Prefill
	if r.res.Context > longContext && !o.PrefillOnly && (byProtocol || slices.Max(append([]int{0}, o.Prefill...)) >= longPrefix) {
		levels = append(levels, level{key: "C1@32k", streams: 1, firstRound: 90, long: true})
	}
	return levels
}

var errTooLong = errors.New("the prompt is too long")

func (r *runner) decode(ctx context.Context) error {
	for i := 0; i < len(r.levels()); i++ { // the list may become shorter on the way
		l := r.levels()[i]
		for r.wantsRound(l) {
			if err := r.decodeRound(ctx, l, len(r.res.Decode[l.key].Rounds)); errors.Is(err, errTooLong) {
				r.note("%s was skipped: the server's context is too small for it.", l.key)
				break
			} else if err != nil {
				return err
			}
		}
		if key := "decode_" + l.key; slices.Contains(decodeGates, key) {
			if err := r.gate(key); err != nil {
				return err
			}
		}
		r.trimDecode(i + 1)
	}
	return nil
}

func (r *runner) wantsRound(l level) bool {
	cell := r.res.Decode[l.key]
	return len(cell.Rounds) < r.Options.DecReps && !r.plainlySlower("decode_"+l.key, cell.Aggregate)
}

func (r *runner) decodeRound(ctx context.Context, l level, done int) error {
	number := l.firstRound + done
	name := fmt.Sprintf("decode %s, %d of %d", l.key, done+1, r.Options.DecReps)
	expect := r.roundTime(l)
	var prompts []prompt
	var samples []bench.Sample
	seed := r.res.Seed + 99 + int64(done) // each long round has a prefix of its own
	measure := func(ctx context.Context) (err error) {
		samples = nil
		prompts, err = r.questions(ctx, l, number, seed)
		if err != nil {
			return err
		}
		samples = together(l.streams, func(i int) bench.Sample { return r.answer(ctx, prompts[i], l.streams) })
		for _, got := range samples {
			err = cmp.Or(err, failure(got))
		}
		return err
	}
	err := r.step(ctx, name, expect, measure)
	for try := 1; err == nil && l.long && r.server.hit(samples[0]); try++ {
		if err := r.cacheHit(name, try, receiptOf(longPrefix, number, prompts[0], samples[0])); err != nil {
			return err
		}
		seed = freshSeed()
		err = r.step(ctx, name, expect, measure)
	}
	if err != nil && l.long && len(samples) > 0 && tooLong(samples[0].Error) {
		return errTooLong
	} else if err != nil {
		if len(samples) > 0 && ctx.Err() == nil {
			r.res.FailedRounds = append(r.res.FailedRounds, r.failedRound(number, prompts, samples))
		}
		return err
	}
	round, err := r.round(prompts, samples)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	r.countRound(l, round)
	return r.save()
}

// tag returns a number that makes the questions unique to this level and run,
// so that none is cached.
func (r *runner) tag(l level) int64 { return (r.res.Seed*31 + int64(l.streams)*7919) & (1<<20 - 1) }

func (r *runner) questions(ctx context.Context, l level, number int, prefixSeed int64) ([]prompt, error) {
	prompts := make([]prompt, l.streams)
	for i := range prompts {
		p, err := r.server.chat(ctx, r.Options.Template, question(r.tag(l), number*100+i))
		if err != nil {
			return nil, err
		}
		if l.long {
			prefix := r.server.random(longPrefix, prefixSeed)
			p.ids = slices.Concat(prefix.ids, p.ids)
			if p.text != "" {
				p.text = prefix.text + "\n\n" + p.text
			}
		}
		prompts[i] = p
	}
	return prompts, nil
}

func (r *runner) answer(ctx context.Context, p prompt, streams int) bench.Sample {
	s, asked := r.server, *r.Options.OutputTokens
	room := s.window() - len(p.ids) - 8
	if p.text != "" { // its tokens can only be guessed
		room -= s.words.template + int(float64(len(strings.Fields(p.text)))*s.words.perWord*1.02) + headroom
	}
	want := reply{limit: max(min(cmp.Or(asked, longestAnswer), room), 2), exact: asked > 0}
	if s.Context == 0 && asked == 0 {
		want.limit = longestAnswer / 2
	}
	if s.shared != nil && asked == 0 { // otherwise it would reserve so much of the cache that it ran alone
		want.limit = min(want.limit, max(s.shared.size/streams-footprint(p, reply{}), shortAnswer))
	}
	got := s.generate(ctx, p, want)
	for s.Context == 0 && !want.exact && want.limit > shortAnswer && tooLong(got.Error) {
		want.limit /= 2 // the context is smaller than was assumed
		got = s.generate(ctx, p, want)
	}
	if reached := want.exact && got.Output == want.limit; got.Error == "" && s.API == VLLM && got.Finish != "stop" && !reached {
		got.Error = fmt.Sprintf("the answer ended with %q after %d tokens, not by itself; check --template, or fix its length with --output-tokens", got.Finish, got.Output)
	}
	return got
}

func (r *runner) stream(p prompt, got bench.Sample) Stream {
	t0 := got.Began.Sub(r.began).Seconds()
	s := Stream{
		T0: round(t0, 6), First: round(t0+got.First/1000, 6), Last: round(t0+got.Last/1000, 6), Tokens: got.Output, Finish: got.Finish,
		Response: got.Text, PromptTokens: got.Prompt, SHA256: p.hash(), Delivered: cmp.Or(got.Delivered, got.Pieces),
	}
	if got.OwnDecode > 0 {
		s.ServerRate = round(float64(got.Output-1)*1000/got.OwnDecode, 2)
	}
	return s
}

func (r *runner) failedRound(number int, prompts []prompt, samples []bench.Sample) FailedRound {
	failed := FailedRound{Concurrency: len(samples), Round: number}
	for i, got := range samples {
		if got.Error == "" {
			failed.Streams = append(failed.Streams, r.stream(prompts[i], got))
			continue
		}
		bad := badStream{Error: got.Error, Type: "RuntimeError", Stream: i}
		if got.Pieces > 0 {
			bad.Type, bad.Receipt = "IncompleteStreamError", object{
				"response": got.Text, "delivered_timestamps": cmp.Or(got.Delivered, got.Pieces),
				"meta_info": object{"completion_tokens": got.Output, "finish_reason": object{"type": got.Finish}},
			}
		}
		failed.Streams = append(failed.Streams, bad)
	}
	return failed
}

func (r *runner) round(prompts []prompt, samples []bench.Sample) (Round, error) {
	var out Round
	var rates []float64
	for i, got := range samples {
		out.Streams, out.Finish = append(out.Streams, r.stream(prompts[i], got)), append(out.Finish, got.Finish)
		out.Tokens, out.TTFTMax = out.Tokens+got.Output, max(out.TTFTMax, round(got.First/1000, 2))
		if pace := got.PerToken(); pace > 0 {
			rates = append(rates, 1000/pace)
		}
	}
	if len(rates) == 0 {
		return out, errors.New("each answer came in one piece, so there is no time between tokens; check --template, or fix their length with --output-tokens")
	}
	inOrder := slices.SortedFunc(slices.Values(out.Streams), func(a, b Stream) int { return cmp.Compare(a.First, b.First) })
	last, overlap := inOrder[0].Last, false
	for _, s := range inOrder[1:] {
		overlap, last = overlap || s.First < last, max(last, s.Last)
	}
	slices.Sort(out.Finish)
	out.Finish, out.Serial = slices.Compact(out.Finish), len(samples) > 1 && !overlap
	out.Aggregate = round(float64(out.Tokens)/max(last-inOrder[0].First, 1e-6), 2)
	out.PerStreamMean, out.PerStreamMin = round(bench.Mean(rates), 2), round(slices.Min(rates), 2)
	return out, nil
}

func (r *runner) countRound(l level, round Round) {
	cell := r.res.Decode[l.key]
	cell.Rounds = append(cell.Rounds, round)
	cell.Aggregate = summaryOf(bench.Each(cell.Rounds, func(r Round) float64 { return r.Aggregate }))
	if !l.long {
		cell.PerStream = summaryOf(bench.Each(cell.Rounds, func(r Round) float64 { return r.PerStreamMean }))
	}
	if slots := r.server.Slots; slots > 0 && l.streams > slots {
		r.note("The server takes %d at a time, so the further streams of a level wait their turn.", slots)
	} else if c := r.server.shared; c != nil && l.streams > 1 && l.streams*(round.Streams[0].PromptTokens+round.Streams[0].Tokens+draftRoom) > c.size {
		r.note("The streams of %s do not fit together in the shared cache of %d tokens, so some waited their turn.", l.key, c.size)
	} else if round.Serial {
		r.note("The streams of %s ran one after another, not together.", l.key)
	}
	if asked := *r.Options.OutputTokens; round.Tokens < asked*l.streams {
		r.note("Some answers ended before the %d tokens that were asked for.", asked)
	}
	r.res.Decode[l.key] = cell
	r.pace.sawRound(l.streams, round.Tokens, cell.Aggregate.Median)
	r.Progress.Say(fmt.Sprintf("decode %s: %.2f tok/s in all, %.2f a stream", l.key, round.Aggregate, round.PerStreamMean))
}
