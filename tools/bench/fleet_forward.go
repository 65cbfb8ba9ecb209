package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/bench"
	"drayman/internal/store/pgtest"
)

func init() {
	benchmarks = append(benchmarks, benchmark{"fleet-forward", "Forwarding between nodes", (*harness).fleetForward, judgeForward, forwardTable})
}

// forwardPairs is the size of each way, which --samples replaces.
const forwardPairs = 2000

// forwardWay is one way of being forwarded. Straight[i] and Forwarded[i] were taken together.
type forwardWay struct {
	Name      string    `json:"name"`
	Straight  []float64 `json:"straight_ms"`
	Forwarded []float64 `json:"forwarded_ms"`
}

func (w forwardWay) added() []float64 { return added(w.Forwarded, w.Straight) }

// fleetForward sends the same request in turn to the node that serves it, and to another that passes it on.
func (h *harness) fleetForward(ctx context.Context) error {
	if !slices.Contains(h.servers, drayman) {
		return nil
	}
	database, err := pgtest.Start(pgtest.Options{Durable: true})
	if errors.Is(err, pgtest.ErrAbsent) {
		return h.keep(result{Server: drayman, Skipped: err.Error()})
	} else if err != nil {
		return err
	}
	defer database.Close()
	store, err := database.NewDatabase()
	if err != nil {
		return err
	}
	worker := httptest.NewServer(http.HandlerFunc(answerAtOnce))
	defer worker.Close()
	back, err := h.forwardNode(ctx, "back", store, model{name: "instant", url: worker.URL})
	if err != nil {
		return err
	}
	defer back.stop()
	front, err := h.forwardNode(ctx, "front", store) // it has no model, so it can answer only by forwarding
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

// forwardNode returns once the node lists the fleet's one model.
func (h *harness) forwardNode(ctx context.Context, name, store string, models ...model) (*server, error) {
	s, err := h.newServer(name)
	if err != nil {
		return nil, err
	}
	config := h.draymanConfig(s, setup{models: models})
	config["store"], config["fleet"] = store, object{"node": name}
	path, err := s.writeConfig(config)
	if err == nil {
		err = s.spawn(ctx, s.command([]string{h.drayman, "serve", "-f", path}), "/v1/models/instant")
	}
	if err != nil {
		s.stop()
		return nil, fmt.Errorf("start node %s: %w", name, err)
	}
	return s, nil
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
