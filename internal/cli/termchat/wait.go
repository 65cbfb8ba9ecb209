package termchat

import (
	"context"
	"fmt"
	"sync"
	"time"

	"drayman/internal/admin"
	"drayman/internal/core/reason"
	"drayman/internal/serve/node"
	"drayman/internal/sys/sleep"
)

const (
	// refresh is how often the live line is drawn, and how long a reply must be silent before there is one.
	refresh = 300 * time.Millisecond
	// mostWaiters is how far down the server's queue the request is looked for.
	mostWaiters = 200
)

// wait keeps the live line, which says why one request is silent and for how long.
type wait struct {
	server admin.Client
	trace  string // finds the request in the server's status
	began  time.Time
	screen *screen
	// refused says that the server would not give its status, so that it is not asked again.
	refused bool

	mu   sync.Mutex
	news news
}

// news is what the request's own reply has told.
type news struct {
	shown    time.Time     // when a piece last reached the screen; zero if none has
	thinking bool          // the last piece was reasoning that is not shown
	eta      time.Duration // what the server promised at admission; zero if unknown
}

func (w *wait) promised(eta time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.news.eta = eta
}

// heard takes note of a piece of the reply, before that is shown.
func (w *wait) heard(hidden bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.news.thinking = hidden
	if !hidden {
		w.news.shown = time.Now()
	}
}

// watch draws the line until the returned function is called.
func (w *wait) watch(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var done sync.WaitGroup
	done.Go(func() {
		for sleep.For(ctx, refresh) {
			w.draw(ctx)
		}
	})
	return func() {
		cancel()
		done.Wait()
		w.screen.clearStatus()
	}
}

func (w *wait) draw(ctx context.Context) {
	w.mu.Lock()
	before := w.news
	w.mu.Unlock()
	if time.Since(before.shown) < refresh {
		return
	}
	request := w.lookUp(ctx)

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.news.shown != before.shown || ctx.Err() != nil { // the reply has gone on meanwhile
		return
	}
	elapsed := time.Since(w.began)
	if topic, text := describeWait(request, w.news, elapsed); text != "" {
		w.screen.status(topic, text, elapsed)
	} else {
		w.screen.clearStatus()
	}
}

// lookUp returns the request as the server sees it. It returns nil if the server does not tell, as it does not to a
// key without the scope admin.
func (w *wait) lookUp(ctx context.Context) *node.RequestStatus {
	if w.refused {
		return nil
	}
	status, err := w.server.Front(ctx, mostWaiters)
	w.refused = err != nil
	for _, r := range status.Requests {
		if r.Trace == w.trace {
			return &r
		}
	}
	return nil
}

// describeWait returns the live line, or nothing if a reply that has begun is merely slow. The times come first,
// because a narrow terminal cuts off the end. The topic changes only when the cause does.
func describeWait(request *node.RequestStatus, n news, elapsed time.Duration) (topic, text string) {
	switch {
	case request != nil && request.Reason != nil:
		why, verb := request.Reason, "Waiting"
		if !n.shown.IsZero() {
			verb, elapsed = "Paused", time.Since(n.shown)
		}
		starts := time.Duration(request.StartsMs) * time.Millisecond
		if why.Code == reason.Preparing { // the server cannot tell how long a download or an installation takes
			starts = 0
		}
		return string(why.Code), fmt.Sprintf("%s %s%s: %s", verb, seconds(elapsed), toGo(starts, request.EtaGuess), why.Message)
	case !n.shown.IsZero():
		return "", ""
	case n.thinking:
		return "thinking", "Thinking " + seconds(elapsed)
	case request != nil:
		return "reading", "Waiting " + seconds(elapsed) + ": the model is reading the prompt"
	case n.eta > elapsed:
		return "server", fmt.Sprintf("Waiting %s: the server expects the reply to be done in about %s", seconds(elapsed), seconds(n.eta-elapsed))
	}
	return "server", "Waiting " + seconds(elapsed) + " for the server"
}

func toGo(left time.Duration, guess bool) string {
	switch {
	case left < time.Second/2:
		return ""
	case guess:
		return ", perhaps " + seconds(left) + " more"
	}
	return ", about " + seconds(left) + " more"
}

func seconds(d time.Duration) string { return max(d, time.Second).Round(time.Second).String() }
