package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"drayman/internal/model/download"
	"drayman/internal/sys/sleep"
	"drayman/internal/text/progress"
)

const (
	longestReset = 6 * time.Minute  // Hugging Face counts in windows of five
	defaultReset = 30 * time.Second // where a hub refuses without saying for how long
	maxResets    = 3                // for one request
)

// quota identifies one rate limit. A hub counts file requests apart from API requests, and each token separately.
type quota struct {
	endpoint, token string
	files           bool
}

// resetTimes maps each exhausted quota to the time at which it resets. All of the process's clients share it.
var resetTimes sync.Map

// WaitingOutLimits returns a client that waits when a rate limit is reached, or about to be, and says so to p, which may be nil.
func (c Client) WaitingOutLimits(p progress.Reporter) *Client {
	c.waits = cmp.Or(p, progress.Discard)
	return &c
}

// rateLimited makes a request within the hub's rate limit, if the client waits for that.
func (c *Client) rateLimited(ctx context.Context, files bool, request func() (http.Header, error)) (http.Header, error) {
	switch {
	case c.offline:
		return nil, errOffline
	case c.waits == nil:
		return request()
	}
	q := quota{c.endpoint, c.token, files}
	for resets := 0; ; resets++ {
		if err := c.await(ctx, q); err != nil {
			return nil, err
		}
		header, err := request()
		status, refused := errors.AsType[*download.StatusError](err)
		if !refused || status.Status != http.StatusTooManyRequests {
			if reset := download.UsedUp(header); reset > 0 {
				resetTimes.Store(q, time.Now().Add(min(reset, longestReset)))
			}
			return header, err
		}
		if resets == maxResets || status.RetryAfter > longestReset {
			return nil, err
		}
		resetTimes.Store(q, time.Now().Add(cmp.Or(status.RetryAfter, defaultReset<<resets)))
	}
}

func (c *Client) await(ctx context.Context, q quota) (err error) {
	value, _ := resetTimes.Load(q)
	back, _ := value.(time.Time)
	wait := time.Until(back)
	if wait <= 0 {
		return nil
	}
	note := fmt.Sprintf("the hub's rate limit is reached; going on in %s", wait.Round(time.Second))
	if c.token == "" {
		note += fmt.Sprintf(" (setting %s raises the limit)", c.tokenVar)
	}
	progress.Note(c.waits, note)
	sleep.For(ctx, wait)
	return ctx.Err()
}
