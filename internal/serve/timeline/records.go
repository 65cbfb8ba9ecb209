package timeline

import "drayman/internal/core/reason"

// Time is in Unix milliseconds, advanced by the monotonic clock so that it never jumps. Zero means "not yet".
type Time int64

// Span is a stretch of time. To is zero while it lasts.
type Span struct {
	From Time `json:"from"`
	To   Time `json:"to,omitempty"`
}

// Worker is one life of a worker.
type Worker struct {
	ID    uint64 `json:"id"`
	Model string `json:"model"`
	Span
	Ready   Time          `json:"ready,omitempty"`
	Freezes []Freeze      `json:"freezes,omitempty"` // the latest
	Why     *reason.Error `json:"reason,omitempty"`  // it ended
}

// Freeze is a time in which a worker stood still.
type Freeze struct {
	Span
	Sleep  bool `json:"sleep,omitempty"`  // it slept, and was not only frozen
	Waking Time `json:"waking,omitempty"` // when it began to wake
}

// Turn is a request's time in a slot. Every turn but the first follows an interruption or a broken worker.
type Turn struct {
	Span
	Worker      uint64 `json:"worker"`
	Interrupted bool   `json:"interrupted,omitempty"`
	Lost        bool   `json:"lost,omitempty"` // its work was thrown away, so the next turn starts again
}

// Request is one request, from its arrival. It holds no prompt text.
type Request struct {
	ID    uint64 `json:"id"`
	Model string `json:"model"`
	Class string `json:"class"`
	Key   string `json:"key,omitempty"` // its name
	Job   string `json:"job,omitempty"`
	// Purpose is set for what is no inference: "load", a tool's "measurement", or a "utility" such as counting tokens.
	Purpose string `json:"purpose,omitempty"`
	Span
	EtaMs      int64  `json:"eta_ms"` // promised at admission
	EtaBoundMs int64  `json:"eta_bound_ms,omitempty"`
	EtaGuess   bool   `json:"eta_guess,omitempty"`
	Turns      []Turn `json:"turns,omitempty"` // the first, and the latest
	// Outcome is "answered", "abandoned", "rejected", "stalled", or the code of the scheduler's reason.
	Outcome      string `json:"outcome,omitempty"`
	PromptTokens int    `json:"prompt_tokens,omitempty"`
	OutputTokens int    `json:"output_tokens,omitempty"`
}

// Crowd counts the requests that ended in one second, and were too many to keep one by one.
type Crowd struct {
	Model  string `json:"model"`
	Class  string `json:"class"`
	From   Time   `json:"from"`
	Count  int    `json:"count"`
	Failed int    `json:"failed,omitempty"` // of those, not answered
}

// Records holds a list of each kind of record.
type Records struct {
	Workers  []*Worker  `json:"workers"`
	Requests []*Request `json:"requests"`
	Crowds   []*Crowd   `json:"crowds"`
}

// News is what a reader has not seen.
type News struct {
	Now Time `json:"now"`
	// Cursor is the argument for the next Read. Whole says that the given cursor was not from this timeline, so Ended
	// has everything that is kept.
	Cursor string `json:"cursor"`
	Whole  bool   `json:"whole"`
	// Ended has the records that have ended since the cursor, oldest first. Open has all that are still in progress,
	// and replaces the Open of earlier reads.
	Ended Records `json:"ended"`
	Open  Records `json:"open"`
}
