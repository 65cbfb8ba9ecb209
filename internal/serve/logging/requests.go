package logging

import (
	"context"
	"log/slog"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/activity"
)

// Requests is the observer that logs each step of a request. It leaves out the messages of reasons, because a worker may
// quote the prompt in them.
type Requests struct {
	Log    *slog.Logger
	Config func() *config.Config
}

func (Requests) Worker(activity.Worker) {}

func (l Requests) Request(e activity.Request) {
	level, message := slog.LevelDebug, "request"
	if e.Change == activity.Ended && e.Ask.Trace != "" {
		level = l.Config().Log.RequestLevel()
	}
	if !l.Log.Enabled(context.Background(), level) {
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
	l.Log.Log(context.Background(), level, message, attrs...)
}
