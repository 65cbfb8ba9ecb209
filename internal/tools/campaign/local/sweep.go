package local

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/tools/bench"
	"drayman/internal/tools/bench/sweep"
	"drayman/internal/tools/campaign"
	"drayman/internal/tools/rig"
)

const (
	// longestStep keeps a step short enough to fit between chats. Sizes that would take longer are left out.
	longestStep = 3 * time.Second
	// mostTries limits the attempts at one step, since timings are not worth
	// waiting for on a server that keeps preempting it.
	mostTries   = 5
	replyTokens = 8
	rounds      = 2
	batchTexts  = 4
	// checkTokens is about how many tokens the last check of a chat model reads
	// and writes.
	checkTokens = 24
	sweepLabel  = "campaign"
)

var (
	promptSizes = []int{32, 128, 512, 2048}
	errCrowded  = errors.New("the server was never quiet for long enough")
)

// sweep benchmarks the model, and stores the timings for later ETAs.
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

// About describes the model under its source instead of its temporary guest
// name. A vision model is timed on text.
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
		tries++
		if tries > mostTries {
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
	result, err := sweep.Run(ctx, sweep.Job{Target: timing{t.rig, t}, Store: t.Results, WarmUp: promptSizes[0], Options: sweep.Options{
		Config: sweepLabel, Class: class, Prefill: sizes, Conc: []int{1}, Reps: rounds, DecReps: rounds, OutputTokens: new(replyTokens),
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
	t.take(result)
	return nil
}

func (t *trial) sweepPassages(ctx context.Context) error {
	texts := slices.Repeat([]string{answer + " " + unrelated}, batchTexts)
	path, body := "/v1/embeddings", object{"input": texts}
	if t.about.Kind == launch.Rerank {
		path, body = "/v1/rerank", object{"query": question, "documents": texts}
	}
	p, target := sweep.Passages{Config: sweepLabel, Began: time.Now()}, timing{t.rig, t}
	for _, value := range body {
		data, _ := json.Marshal(value) // strings always encode
		p.Bytes += len(data)
	}
	for len(p.Took) == 0 || len(p.Took) < rounds && t.lastStep < longestStep/2 {
		if err := target.Hold(ctx, t.lastStep, func(ctx context.Context, w rig.Worker) error {
			reply, err := call(ctx, w, path, body)
			p.Tokens = int(reply.Get("usage.prompt_tokens").Int())
			return err
		}); err != nil {
			return err
		}
		p.Took = append(p.Took, t.lastStep)
	}
	result, err := p.File(ctx, target, t.Results)
	if err != nil {
		return err
	}
	t.figure("texts", batchTexts/bench.Median(bench.Each(p.Took, time.Duration.Seconds)), "texts/s")
	t.figure("prefill", result.Prefill[strconv.Itoa(p.Tokens)].Median, "tokens/s")
	t.take(result)
	return nil
}

// take links the verdict to a sweep's result. If that has a receipt, the worker
// need not be inspected again.
func (t *trial) take(result *sweep.Result) {
	t.verdict.Receipt = result.Drayman.Receipt
	if t.Results != nil {
		t.verdict.Result = result.Drayman.ID
	}
}
