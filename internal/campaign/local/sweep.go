package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"drayman/internal/bench"
	"drayman/internal/bench/sweep"
	"drayman/internal/campaign"
	"drayman/internal/estimate"
	"drayman/internal/launch"
	"drayman/internal/rig"
)

const (
	// longestStep keeps a step short enough to fit between chats. Sizes that would take longer are left out.
	longestStep = 3 * time.Second
	// mostTries of one step: figures are not worth the wait for a server that is never quiet for long enough.
	mostTries   = 5
	replyTokens = 8
	rounds      = 2
	batchTexts  = 4
	// checkTokens is about how many the last check of a chat model reads and writes.
	checkTokens = 24
)

var (
	promptSizes = []int{32, 128, 512, 2048}
	errCrowded  = errors.New("the server was never quiet for long enough")
)

// sweep times the model, and files the timings for later ETAs.
func (t *trial) sweep(ctx context.Context) error {
	if t.about.Kind.Serves(launch.Chat) {
		return t.sweepChat(ctx)
	}
	return t.sweepPassages(ctx)
}

// timing is the trial's rig as a sweep sees it.
type timing struct {
	rig.Rig
	t *trial
}

// About names the model for good, unlike a guest's name. A vision model is timed on text.
func (r timing) About() rig.About {
	about := r.t.about
	about.Model, about.Kind = r.t.request.Source.String(), launch.Chat
	return about
}

func (r timing) Hold(ctx context.Context, expect time.Duration, work func(context.Context, rig.Worker) error) error {
	patient, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	tries := 0
	err := r.t.step(patient, expect, func(ctx context.Context, w rig.Worker) error {
		if tries++; tries > mostTries {
			giveUp(errCrowded)
			return errCrowded
		}
		return work(ctx, w)
	})
	return cmp.Or(context.Cause(patient), err)
}

func (t *trial) figure(name string, value float64, unit string) {
	if value > 0 && !math.IsInf(value, 0) {
		t.verdict.Figures = append(t.verdict.Figures, campaign.Figure{Name: name, Value: math.Round(value*10) / 10, Unit: unit})
	}
}

func (t *trial) sweepChat(ctx context.Context) error {
	sizes := slices.DeleteFunc(slices.Clone(promptSizes), func(tokens int) bool {
		return tokens > promptSizes[0] && (t.lastStep/checkTokens*time.Duration(tokens) > longestStep || 2*tokens > t.about.Context)
	})
	result, err := sweep.Run(ctx, sweep.Job{Target: timing{t.rig, t}, Store: t.Results, Options: sweep.Options{
		Config: "campaign", Class: class, Prefill: sizes, Conc: []int{1}, Reps: rounds, DecReps: rounds, OutputTokens: new(replyTokens),
	}})
	if err != nil {
		return err
	} else if !result.Complete() {
		return errors.New(cmp.Or(result.Error, result.Status))
	}
	for _, tokens := range sizes {
		t.figure(fmt.Sprint("prefill ", tokens), result.Prefill[strconv.Itoa(tokens)].Median, "tokens/s")
	}
	t.figure("decode", result.Decode["C1"].PerStream.Median, "tokens/s")
	if t.Results != nil {
		t.verdict.Result = result.Drayman.ID
	}
	return nil
}

func (t *trial) sweepPassages(ctx context.Context) error {
	texts := slices.Repeat([]string{answer + " " + unrelated}, batchTexts)
	path, body := "/v1/embeddings", object{"input": texts}
	if t.about.Kind == launch.Rerank {
		path, body = "/v1/rerank", object{"query": question, "documents": texts}
	}
	var s estimate.Sample
	var learned []estimate.Sample
	for len(learned) < rounds && s.Took < longestStep/2 {
		if err := (timing{t.rig, t}).Hold(ctx, t.lastStep, func(ctx context.Context, w rig.Worker) error {
			began := time.Now()
			reply, err := call(ctx, w, path, body)
			s = estimate.Sample{Prompt: int(reply.Get("usage.prompt_tokens").Int()), Took: time.Since(began)}
			return err
		}); err != nil {
			return err
		}
		learned = append(learned, s)
	}
	seconds := bench.Median(bench.Each(learned, func(s estimate.Sample) float64 { return s.Took.Seconds() }))
	t.figure("texts", batchTexts/seconds, "texts/s")
	t.figure("prefill", float64(s.Prompt)/seconds, "tokens/s")
	return t.rig.Learn(ctx, learned)
}
