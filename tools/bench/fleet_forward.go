package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/store/pgtest"
	"drayman/internal/tools/bench"
)

// forwardPairs is the size of each way, which --samples replaces.
const forwardPairs = 2000

// forwardWay is one way of being forwarded. Straight[i] and Forwarded[i] were taken together.
type forwardWay struct {
	Name      string    `json:"name"`
	Straight  []float64 `json:"straight_ms"`
	Forwarded []float64 `json:"forwarded_ms"`
}

func (w forwardWay) added() []float64 { return added(w.Forwarded, w.Straight) }

func (h *harness) fleetForward(ctx context.Context) error {
	return h.withPostgres(func(database *pgtest.Server) error { return h.timeForwarding(ctx, database) })
}

// timeForwarding sends the same request in turn to the node that serves it, and to another that passes it on.
func (h *harness) timeForwarding(ctx context.Context, database *pgtest.Server) error {
	const listed = "/v1/models/instant"
	store, err := database.NewDatabase()
	if err != nil {
		return err
	}
	worker := httptest.NewServer(http.HandlerFunc(answerAtOnce))
	defer worker.Close()
	back, err := h.fleetNode(ctx, "back", store, object{"instant": object{"url": worker.URL}}, listed)
	if err != nil {
		return err
	}
	defer back.stop()
	front, err := h.fleetNode(ctx, "front", store, object{}, listed) // it has no model, so it can answer only by forwarding
	if err != nil {
		return err
	}
	defer front.stop()

	var ways []forwardWay
	for _, way := range []struct {
		name   string
		size   int
		stream bool
	}{{"1 KB request", 1000, false}, {"1 KB request, streamed", 1000, true}, {"100 KB request", 100_000, false}} {
		h.say("%s", way.name)
		body := object{"model": "instant", "stream": way.stream, "messages": []message{user(strings.Repeat("word ", way.size/5))}}
		taken, err := forwardPairsOf(ctx, front, back, bench.Request{Path: "/v1/chat/completions", Body: body}, cmp.Or(h.samples, forwardPairs))
		if err != nil {
			return err
		}
		taken.Name = way.name
		ways = append(ways, taken)
	}
	return h.keepOwn(ways)
}

func answerAtOnce(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // a broken request gets the same answer
	if gjson.GetBytes(body, "stream").Bool() {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, `data: {"choices":[{"index":0,"finish_reason":"stop","delta":{"content":"a"}}]}`+"\n\ndata: [DONE]\n\n")
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, `{"choices":[{"index":0,"finish_reason":"stop","message":{"role":"assistant","content":"a"}}]}`)
}

func forwardPairsOf(ctx context.Context, front, back *server, req bench.Request, pairs int) (way forwardWay, err error) {
	const untimed = 50
	for i := range untimed + pairs {
		var straight, forwarded bench.Sample
		if i%2 == 0 { // so that neither always follows the other
			straight, forwarded = back.call(ctx, req), front.call(ctx, req)
		} else {
			forwarded, straight = front.call(ctx, req), back.call(ctx, req)
		}
		if err := cmp.Or(back.require("a straight request", straight), front.require("a forwarded request", forwarded)); err != nil {
			return way, err
		}
		if i >= untimed {
			way.Straight, way.Forwarded = append(way.Straight, straight.Total), append(way.Forwarded, forwarded.Total)
		}
	}
	return way, nil
}

func judgeForward(results []result) (verdicts []verdict) {
	const figure, target = "Latency added by forwarding, median", "under 1 ms"
	ways := ownSamples[[]forwardWay](results)
	if len(ways) == 0 {
		return []verdict{unmeasured(figure, "no samples", target)}
	}
	for _, w := range ways {
		median := bench.Median(w.added())
		verdicts = append(verdicts, judged(figure+": "+w.Name, fmt.Sprintf("%s (%d pairs)", duration(median), len(w.Straight)), target, median < 1))
	}
	return verdicts
}

func forwardTable(results []result) table {
	t := table{{"Request", "Straight, median", "Forwarded, median", "Added, median", "Added, p99"}}
	for _, w := range ownSamples[[]forwardWay](results) {
		t = append(t, []string{
			w.Name, duration(bench.Median(w.Straight)), duration(bench.Median(w.Forwarded)),
			duration(bench.Median(w.added())), duration(bench.Percentile(w.added(), 99)),
		})
	}
	return t
}
