package lend

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"drayman/internal/api"
	"drayman/internal/core/client"
	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
	"drayman/internal/serve/relay"
)

// A hold's stream has `granted` and then `lost` any number of times, and ends with `done` or `failed`.
const (
	eventGranted = "granted"
	eventLost    = "lost"
	eventDone    = "done"
	eventFailed  = "failed"
)

// maxExpect bounds what a tool's guess can add to other callers' ETAs.
const maxExpect = 2 * time.Hour

type asked struct {
	ExpectMs int64 `json:"expect_ms"`
}

type granted struct {
	Turn     int    `json:"turn"`
	Name     string `json:"name"`
	PID      int    `json:"pid"`
	LoadedMs int64  `json:"loaded_ms"`
}

// release says that a step has ended.
type release struct {
	Turn int  `json:"turn"`
	OK   bool `json:"ok"`
}

// attempt is one try at a step, and lasts for one turn on the worker.
type attempt struct {
	number   int
	worker   launch.Endpoint
	over     context.Context
	patience time.Duration
	released chan bool

	mu    sync.Mutex
	calls int
	idle  *time.Timer
	broke error // the first connection to the worker that failed
}

// hold runs one step as an exclusive request, from its admission to its end.
func (s *Service) hold(x *api.Exchange, l *loan) error {
	var ask asked
	if err := decode(x, &ask); err != nil {
		return err
	}
	expect := time.Duration(min(max(ask.ExpectMs, 1), maxExpect.Milliseconds())) * time.Millisecond
	t, err := s.Admitter.Admit(ticket.Ask{Model: l.model, Class: l.class, Key: x.Key.Name, Exclusive: expect})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(x.R.Context())
	defer cancel()
	defer context.AfterFunc(l.ended, cancel)()

	var result ticket.Result
	err = x.BeginEvents()
	if err == nil {
		result, err = s.carry(ctx, x, l, t)
	}
	t.Close(result)
	if err != nil {
		_ = send(x, eventFailed, reason.Of(err, reason.Canceled)) // the tool may have left
	} else {
		_ = send(x, eventDone, nil)
	}
	return nil
}

// carry gives the tool turns until one of them has run undisturbed.
func (s *Service) carry(ctx context.Context, x *api.Exchange, l *loan, t ticket.Ticket) (ticket.Result, error) {
	for {
		select {
		case <-ctx.Done():
			return ticket.Result{}, context.Cause(ctx)
		case <-time.After(heartbeat):
			_ = x.Heartbeat() // a failure ends ctx
		case given := <-t.Turns():
			if given.Err != nil {
				return ticket.Result{}, given.Err
			}
			switch end, err := s.step(ctx, x, l, given); {
			case err != nil:
				return ticket.Result{}, err
			case end.broke != nil:
				t.ConnectionFailed(end.broke, false) // the next turn has the real cause
			case end.lost:
				t.Yield(ticket.Progress{})
				_ = send(x, eventLost, nil)
			case end.ok:
				return ticket.Result{Outcome: ticket.Answered}, nil
			default:
				return ticket.Result{Outcome: ticket.Rejected}, nil
			}
		}
	}
}

// ending is how a turn ended.
type ending struct {
	ok, lost bool
	broke    error
}

// step lends the worker for one turn. When it returns, every call of that turn has been cut off.
func (s *Service) step(ctx context.Context, x *api.Exchange, l *loan, given ticket.Turn) (ending, error) {
	if !l.sameLaunch(given.Launch) {
		return ending{}, reason.New(reason.Conflict, "model %q is now launched in another way than when the measurement began; measure it anew", l.model)
	}
	defer given.Share(ctx)() // the step overwrites the slots
	over, cancel := context.WithCancel(ctx)
	defer cancel()
	t := &attempt{worker: given.Endpoint, over: over, patience: s.Patience, released: make(chan bool, 1), idle: time.NewTimer(s.Patience)}
	defer l.begin(t)()
	grant := granted{Turn: t.number, Name: given.Launch.Name, PID: given.PID, LoadedMs: given.Loaded.Milliseconds()}
	if err := send(x, eventGranted, grant); err != nil {
		return ending{}, err
	}
	for {
		select {
		case <-ctx.Done():
			return ending{}, context.Cause(ctx)
		case <-time.After(heartbeat):
			_ = x.Heartbeat()
		case <-t.idle.C:
			return ending{}, reason.New(reason.Expired, "the measurement kept the machine for %s without calling the model, so the machine was taken back", s.Patience)
		case <-given.Interrupt:
			return ending{lost: true}, nil
		case ok := <-t.released:
			t.mu.Lock()
			defer t.mu.Unlock()
			// The last reply may have come just as the worker was frozen or the step interrupted.
			lost := len(given.Interrupt) > 0 || (given.Frozen != nil && given.Frozen() > 0)
			return ending{ok: ok, lost: lost, broke: t.broke}, nil
		}
	}
}

// sameLaunch reports whether a turn has the same launch as the earlier ones, so
// that their measurements are comparable.
func (l *loan) sameLaunch(given *launch.Launch) bool {
	now := given.Fingerprint(nil, "")
	l.mu.Lock()
	defer l.mu.Unlock()
	l.launch = cmp.Or(l.launch, now)
	return l.launch == now
}

// begin makes t the current turn, until the function that it returns is called.
func (l *loan) begin(t *attempt) func() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.turns++
	l.turn, t.number = t, l.turns
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.turn == t {
			l.turn = nil
		}
	}
}

// current returns the running turn if it has that number, or nil. Zero matches
// any number.
func (l *loan) current(number int) *attempt {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.turn == nil || (number != 0 && l.turn.number != number) {
		return nil
	}
	return l.turn
}

func (l *loan) release(r release) {
	if t := l.current(r.Turn); t != nil {
		select {
		case t.released <- r.OK:
		default:
		}
	}
}

// busy stops the idle clock until the function that it returns is called.
func (t *attempt) busy() func() {
	count := func(n int) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.calls += n
		if t.calls == 0 {
			t.idle.Reset(t.patience)
		} else {
			t.idle.Stop()
		}
	}
	count(1)
	return func() { count(-1) }
}

// forward passes a call on to the worker, if the turn that the path names is still the current one.
func forward(x *api.Exchange, l *loan) error {
	number := x.R.PathValue("turn")
	_, route, _ := strings.Cut(x.R.URL.Path, "/turns/"+number+"/") // with any trailing slash, which PathValue drops
	n, _ := strconv.Atoi(number)
	t := l.current(n)
	if t == nil || n == 0 {
		return reason.New(reason.Conflict, "turn %.20q is over: the machine went to other work", number)
	}
	defer t.busy()()
	body, err := x.ReadBody()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(x.R.Context())
	defer cancel()
	defer context.AfterFunc(t.over, cancel)()

	worker := client.For(t.worker)
	req, err := worker.NewRequest(ctx, x.R.Method, "/", bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.URL.Path, req.URL.RawQuery = req.URL.Path+route, x.R.URL.RawQuery
	req.Header.Set("Content-Type", x.R.Header.Get("Content-Type"))
	resp, err := worker.Do(req)
	if err != nil {
		t.note(ctx, err)
		return reason.New(reason.WorkerError, "the worker did not answer: %v", err)
	}
	defer resp.Body.Close()
	return t.copy(ctx, x.W, resp)
}

// copy forwards each piece of a reply at once, since the tool measures when it
// arrives.
func (t *attempt) copy(ctx context.Context, w http.ResponseWriter, resp *http.Response) error {
	w.Header()["Content-Type"] = resp.Header["Content-Type"]
	w.WriteHeader(resp.StatusCode)
	out, piece := http.NewResponseController(w), make([]byte, 16<<10)
	for out.Flush() == nil {
		n, err := resp.Body.Read(piece)
		_ = out.SetWriteDeadline(time.Now().Add(t.patience)) // a tool that has stopped must not keep the machine
		if _, gone := w.Write(piece[:n]); gone != nil {
			break
		} else if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			t.note(ctx, err)
			break
		}
	}
	return relay.ErrGone
}

// note records the first connection failure, unless the tool or an interruption
// caused it.
func (t *attempt) note(ctx context.Context, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.broke == nil && ctx.Err() == nil {
		t.broke = err
	}
}
