package llamacpp

import (
	"context"
	"io"
	"net/http"
	"sync"

	"github.com/tidwall/gjson"

	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/engine/checkpoint"
	"drayman/internal/sys/sleep"
)

// watchProgress reports progress for a request that is silent while it works, until stop is called.
//
// llama-server answers /slots between batches, from the loop that runs the model, so an answer with a busy slot proves
// that it has not stalled. Polling delays cancellation, so it happens only four times per stall timeout.
func watchProgress(ctx context.Context, turn ticket.Turn, sink engine.Sink) (stop func()) {
	pause := turn.Launch.StallTimeout / 4
	if pause <= 0 {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	var wg sync.WaitGroup
	wg.Go(func() {
		for sleep.For(ctx, pause) {
			if working(ctx, turn.Endpoint) {
				sink.Progress()
			}
		}
	})
	return func() { cancel(); wg.Wait() }
}

func working(ctx context.Context, e launch.Endpoint) bool {
	slots, err := get(ctx, e, "/slots")
	return err == nil && gjson.GetBytes(slots, "#(is_processing==true)").Exists()
}

func get(ctx context.Context, e launch.Endpoint, path string) ([]byte, error) {
	worker := client.For(e)
	req, err := worker.NewRequest(ctx, http.MethodGet, path, nil)
	if err != nil {
		return nil, err
	}
	resp, err := worker.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusInternalServerError {
		return nil, checkpoint.DeclinedError(resp.StatusCode)
	}
	return io.ReadAll(io.LimitReader(resp.Body, 4<<20))
}
