// Package campaign finds out which models run on which hardware, without losing
// or repeating a submission.
//
// An intent is one revision of one model for one target's config. It is stored
// before anything is sent. After a crash, a timeout or an unclear reply, the
// agent looks for its task on the target before it sends it again. A lane is
// the targets that share one set of task slots, with their queue of intents.
package campaign

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"drayman/internal/model/hub"
	"drayman/internal/tools/campaign/screen"
)

// Target runs validation tasks. Only one goroutine of one agent on the store
// calls it at a time.
//
// A target that works in this process accepts at once in Submit, returns
// nothing from Find, and does all the work in Follow. It is given one task at a
// time, and after a crash Follow is called again.
type Target interface {
	// Find lists this account's tasks for the model on the card, newest first. It
	// must return an error rather than a partial list.
	Find(context.Context, Request) ([]string, error)
	// Submit sends the request once, and never retries.
	Submit(context.Context, Request) Reply
	// Follow returns the task's verdict, or nil while it has none. An error says nothing about the model: the
	// target is at fault or the context ended, and the task is followed again later.
	Follow(ctx context.Context, r Request, task string) (*Verdict, error)
}

// ErrNoTask is the error of Follow for a task that the target does not list.
var ErrNoTask = errors.New("the target does not list the task")

// Candidate is one revision of a model.
type Candidate struct {
	Source   hub.Source // a repository, or an absolute path
	Revision string     // the commit if the hub tells it, or else whatever changes when the model does
	Modified time.Time  // zero if unknown
	Task     string     // as the hubs name it, such as text-generation; empty if unknown
}

// Request is an intent as a target sees it.
type Request struct {
	Intent string // its id
	Candidate
	File string // the GGUF file that screening chose, if any
	// Screening is all that screening found for this target, such as the exact source and the room on disk.
	Screening screen.Verdict
	// Confirm is set for Submit, and fails if the agent has lost its lock. A
	// remote target calls it just before sending, because another agent may have
	// sent the same request while this one was suspended.
	Confirm func() error `json:"-"`
}

// Reply is the outcome of a submission.
type Reply struct {
	// Status is Active with a Task; CapacityDeferred, Duplicate, UniquenessRejected or Rejected for a refusal;
	// Queued if the request surely had no effect; and otherwise Unclear.
	Status     Status
	Task       string
	Reason     string
	Raw        string        // the target's own words, without secrets
	RetryAfter time.Duration // if the target asked for a wait
}

// Verdict is how a task ended.
type Verdict struct {
	Status      Status          `json:"status"`                // Passed, Failed or Inconclusive
	Cause       string          `json:"cause,omitempty"`       // one line
	Log         string          `json:"log,omitempty"`         // its last lines, unless the model passed
	Fingerprint string          `json:"fingerprint,omitempty"` // of the launch
	Hardware    string          `json:"hardware,omitempty"`
	Node        string          `json:"node,omitempty"` // of a fleet, which gave the verdict
	Checks      []Check         `json:"checks,omitempty"`
	Figures     []Figure        `json:"figures,omitempty"`
	Result      string          `json:"result,omitempty"` // the id of the stored sweep
	Receipt     json.RawMessage `json:"receipt,omitempty"`
	Recipe      string          `json:"recipe,omitempty"` // its id
}

// Check is one smoke check.
type Check struct {
	Name   string `json:"name"`
	Passed bool   `json:"passed"`
	Detail string `json:"detail,omitempty"`
}

// Figure is one measurement of the short sweep.
type Figure struct {
	Name  string  `json:"name"`
	Value float64 `json:"value"`
	Unit  string  `json:"unit"`
}

// The kinds of target.
const (
	KindLocal    = "local"
	KindFleet    = "fleet"
	KindModelHub = "modelhub"
)

// Settings is one target of a campaign file.
type Settings struct {
	Name      string
	Kind      string
	Card      string // empty for local; for fleet, a kind of hardware once the nodes have been read
	Framework string
	GPUs      int // for local, zero lets drayman choose
	Context   int
	DType     string // empty is the model's own
	MaxActive int    // tasks at a time; zero is as many as the target takes
	Round     int    // changing it asks for new verdicts, as after an upgrade of the engine

	Local    Local
	ModelHub ModelHub
	Fleet    Fleet `json:",omitzero"` // so that the edition of a file without one stays as it was
}

// Fleet holds the settings of a fleet target.
type Fleet struct {
	Only []string // kinds of hardware; empty is all

	machine *screen.Machine // of the kind in Card
}

// Local holds the settings of a local target, which a fleet target applies on
// each node.
type Local struct {
	Disk       int64         // for the models that campaigns pull
	KeepPassed bool          // keeps a passed model's files while the budget allows
	TimeLimit  time.Duration // for one model
	Args       []string      // for llama-server
}

// ModelHub holds the settings of a modelhub target.
type ModelHub struct {
	URL                 string
	TokenEnv, TokenFile string
	Strategy            string
	Timeout             time.Duration // for one call
	// Settle is how long after an unclear submission its task may still appear in the target's list.
	Settle              time.Duration
	Command, RefCommand []string
	Params              map[string]string
	Refusals            []Refusal
	UniquePerCard       bool // a uniqueness refusal says nothing of the model on other cards
}

// Refusal maps the replies that match it to a status. A zero field matches
// anything.
type Refusal struct {
	Status  Status
	HTTP    int
	Code    int
	Message string // part of the reply's message, in any letter case
}

// Status is the state of an intent. An imported journal may have statuses that
// are not listed here.
type Status string

// The statuses. Those that also occur in journals have the same names there.
const (
	Queued             Status = "queued"
	CapacityDeferred   Status = "capacity_deferred"
	AgeDeferred        Status = "age_policy_deferred"
	ScreenedOut        Status = "screened_out"
	Withdrawn          Status = "withdrawn" // unsent, and the file or the model has changed
	Sending            Status = "sending"
	Unclear            Status = "unclear"
	Active             Status = "active"
	RecoveredActive    Status = "recovered_active" // its task was found on the target
	Duplicate          Status = "duplicate"
	UniquenessRejected Status = "uniqueness_rejected"
	Rejected           Status = "rejected"
	Passed             Status = "passed"
	Failed             Status = "failed"
	Inconclusive       Status = "inconclusive" // the task ended and says nothing about the model
)
