package app

import (
	"context"
	"log/slog"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/activity"
	"drayman/internal/serve/trace"
)

// requestLog writes a line for each step of a request. A reason's message stays out, because a worker may
// quote the prompt in it.
type requestLog struct {
	log    *slog.Logger
	config func() *config.Config
}

func (requestLog) Worker(activity.Worker) {}

func (l requestLog) Request(e activity.Request) {
	level, message := slog.LevelDebug, "request"
	if e.Change == activity.Ended && e.Ask.Trace != "" {
		level = l.config().Log.RequestLevel()
	}
	if !l.log.Enabled(context.Background(), level) {
		return
	}
	if e.Change != activity.Ended {
		message += " " + string(e.Change)
	}
	attrs := []any{"id", e.ID, "model", e.Ask.Model, "class", e.Ask.Class}
	for _, known := range [...][2]string{{"trace_id", e.Ask.Trace}, {"key", e.Ask.Key}, {"job", e.Ask.Job}} {
		if known[1] != "" {
			attrs = append(attrs, known[0], known[1])
		}
	}
	if e.Why != nil {
		attrs = append(attrs, "reason", e.Why.Code)
	}
	round := func(d time.Duration) time.Duration { return d.Round(10 * time.Microsecond) }
	switch r := e.Result; e.Change {
	case activity.Admitted:
		attrs = append(attrs, "eta", round(e.ETA))
	case activity.Started:
		attrs = append(attrs, "turn", e.Turns, "worker", e.Worker, "slot", e.Slot, "queued", round(e.Queued), "loaded", round(e.Loaded))
	case activity.Ended:
		attrs = append(attrs, "outcome", e.Outcome(), "answered", r.Outcome == ticket.Answered, "eta", round(e.ETA), "took", round(e.At.Sub(e.Arrived)),
			"ran", round(r.Ran), "turns", e.Turns, "prompt_tokens", r.PromptTokens, "cached_tokens", r.CachedTokens, "output_tokens", r.OutputTokens)
	}
	l.log.Log(context.Background(), level, message, attrs...)
}

// recordArrivals keeps the record that Simulate replays, until the function is called.
func recordArrivals(stateDir string, log *slog.Logger) (*trace.Recorder, func()) {
	recorder := trace.NewRecorder(stateDir, log)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() { recorder.Run(ctx); close(done) }()
	return recorder, func() { cancel(); <-done }
}
