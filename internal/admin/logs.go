package admin

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"drayman/internal/api"
	"drayman/internal/core/reason"
	"drayman/internal/engine/worker"
)

// DefaultTail is how many lines of each model's log are sent unless the caller says otherwise.
const DefaultTail = 100

// LogLine is one line of GET /drayman/v1/logs.
type LogLine struct {
	Model string `json:"model"`
	worker.Line
}

// logs sends the output of one model's workers, or of all, as JSON lines.
func (o Options) logs(x *api.Exchange) error {
	query, tail := x.R.URL.Query(), DefaultTail
	if text := query.Get("tail"); text != "" {
		var err error
		tail, err = strconv.Atoi(text)
		if err != nil {
			return reason.New(reason.BadRequest, "tail must be a number of lines, or -1 for all, not %.40q", text)
		}
	}
	names := slices.Sorted(maps.Keys(o.Config().Models))
	if name := query.Get("model"); name != "" {
		name, err := o.resolve(name)
		if err != nil {
			return err
		}
		names = []string{name}
	}
	logs := map[string]*worker.Log{}
	for _, name := range names {
		log, err := o.Node.Logs(name)
		if err != nil {
			return err
		}
		logs[name] = log
	}

	x.W.Header().Set("Content-Type", "application/x-ndjson")
	if follow, _ := strconv.ParseBool(query.Get("follow")); follow {
		followLogs(x.R.Context(), x.W, logs, tail, o.Node.Stopped())
		return nil
	}
	var lines []LogLine
	for name, log := range logs {
		for _, line := range log.Tail(tail) {
			lines = append(lines, LogLine{name, line})
		}
	}
	slices.SortStableFunc(lines, func(a, b LogLine) int { return a.Time.Compare(b.Time) })
	out := json.NewEncoder(x.W)
	for _, line := range lines {
		if out.Encode(line) != nil {
			break
		}
	}
	return nil
}

func followLogs(ctx context.Context, w http.ResponseWriter, logs map[string]*worker.Log, tail int, stopped <-chan struct{}) {
	var readers sync.WaitGroup
	defer readers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	lines := make(chan LogLine)
	for name, log := range logs {
		readers.Go(func() {
			for line := range log.Follow(ctx, tail) {
				select {
				case lines <- LogLine{name, line}:
				case <-ctx.Done():
				}
			}
		})
	}
	out, conn := json.NewEncoder(w), http.NewResponseController(w)
	for conn.Flush() == nil {
		select {
		case line := <-lines:
			// A write that fails, or is not read in time, fails the next flush.
			_ = conn.SetWriteDeadline(time.Now().Add(time.Minute))
			_ = out.Encode(line)
		case <-ctx.Done():
			return
		case <-stopped:
			return
		}
	}
}
