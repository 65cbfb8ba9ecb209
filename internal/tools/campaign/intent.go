package campaign

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"drayman/internal/model/hub"
	"drayman/internal/tools/campaign/screen"
)

// Intent is a stored request to validate one revision of one model with one
// target's config.
type Intent struct {
	ID        string    `json:"id"`
	Campaign  string    `json:"campaign"`
	Model     string    `json:"model"`
	Card      string    `json:"card"`
	Framework string    `json:"framework"`
	Status    Status    `json:"status"`
	Reason    string    `json:"reason,omitempty"`
	Task      string    `json:"task,omitempty"`
	Attempts  int       `json:"attempts"`
	Created   time.Time `json:"created"`
	Updated   time.Time `json:"updated"`
	Detail
	Verdict *Verdict `json:"verdict,omitempty"`

	seq                         int64
	edition, lane, config, repo string
	seen                        []string
	failures                    int
	settled                     time.Time
}

// Detail holds the fields of an intent that are stored as JSON and never
// queried.
type Detail struct {
	Target    string         `json:"target,omitempty"`
	Source    string         `json:"source,omitempty"`
	Revision  string         `json:"revision,omitempty"`
	Modified  time.Time      `json:"modified,omitzero"`
	TaskType  string         `json:"task_type,omitempty"`
	GPUs      int            `json:"gpus,omitempty"`
	Context   int            `json:"context,omitempty"`
	DType     string         `json:"dtype,omitempty"`
	Strategy  string         `json:"strategy,omitempty"`
	Screening screen.Verdict `json:"screening,omitzero"`
	Order     Order          `json:"order,omitzero"` // only for a fleet
	// Journal is the original line of an imported intent.
	Journal json.RawMessage `json:"journal,omitempty"`
}

// Imported reports whether the intent is only a record of another agent's work. No agent acts on such an intent.
func (i Intent) Imported() bool { return i.lane == "" }

// Waiting reports whether an intent is queued to be sent.
func (s Status) Waiting() bool { return s == Queued || s == CapacityDeferred }

// Unsent reports whether an intent has neither a task nor a final refusal. Each
// pass over the sources judges such an intent again.
func (s Status) Unsent() bool {
	return s.Waiting() || s == AgeDeferred || s == ScreenedOut || s == Withdrawn
}

// Open reports whether an intent has, or may have, a task that has not ended.
func (s Status) Open() bool {
	return slices.Contains([]Status{Sending, Unclear, Active, RecoveredActive}, s)
}

// Refused reports whether the target refused an intent permanently.
func (s Status) Refused() bool { return s == Duplicate || s == UniquenessRejected || s == Rejected }

// Ended reports whether an intent has a verdict.
func (s Status) Ended() bool { return s == Passed || s == Failed || s == Inconclusive }

func newIntent(f *File, t Settings, c Candidate, now time.Time) Intent {
	unpinned := c.Source
	unpinned.Revision, unpinned.Repo = "", strings.ToLower(unpinned.Repo)
	config := t.config()
	var order Order
	if t.Kind == KindFleet {
		order = Order{t.Local, f.Policy.MaxTasks, f.Policy.MaxPerDay}
	}
	return Intent{
		ID: digest(config, unpinned.String(), c.Revision)[:32], Campaign: f.Name, Model: modelName(c.Source),
		Card: cmp.Or(t.Card, KindLocal), Framework: t.Framework, Status: Queued, Created: now, Updated: now,
		Detail: Detail{
			Target: t.Name, Source: c.Source.String(), Revision: c.Revision, Modified: c.Modified, TaskType: c.Task,
			GPUs: t.GPUs, Context: t.Context, DType: t.DType, Strategy: t.ModelHub.Strategy, Order: order,
		},
		edition: f.Edition, lane: t.lane(), config: config, repo: repoKey(c.Source),
	}
}

func repoKey(s hub.Source) string { return cmp.Or(strings.ToLower(s.Repo), s.Path) }

// repoKeys returns the two keys that a model name typed by a user may mean: a
// repository and a local path.
func repoKeys(model string) (repo, path string) {
	src, err := hub.Parse(model)
	if err != nil || src.Local() {
		src, _ = hub.Parse(string(hub.HuggingFace) + ":" + model)
	}
	path, _ = filepath.Abs(model)
	return strings.ToLower(cmp.Or(src.Repo, model)), path
}

func modelName(s hub.Source) string {
	return strings.TrimPrefix(s.String(), string(s.Hub)+":")
}

// source parses Source. A local path is returned even if it no longer exists.
func (i Intent) source() hub.Source {
	src, err := hub.Parse(i.Source)
	if err != nil {
		return hub.Source{Path: i.Source}
	}
	return src
}

func (i Intent) request() Request {
	return Request{Intent: i.ID, Candidate: Candidate{i.source(), i.Revision, i.Modified, i.TaskType}, File: i.Screening.File, Screening: i.Screening}
}

// Address is a repository's page on its hub.
func Address(s hub.Source) string {
	switch s.Hub {
	case hub.ModelScope:
		return "https://modelscope.cn/models/" + s.Repo
	case hub.HuggingFace:
		return "https://huggingface.co/" + s.Repo
	}
	return s.Path
}

// own reports whether drayman checks the models itself, rather than a service.
func (t Settings) own() bool { return t.Kind == KindLocal || t.Kind == KindFleet }

// lane names the set of task slots that a target uses. Targets on the same card
// of the same service share a lane, as do all local targets.
func (t Settings) lane() string {
	switch t.Kind {
	case KindLocal:
		return KindLocal
	case KindFleet:
		return fleetLane + t.Card
	}
	return strings.ToLower(t.Card) + " at " + t.ModelHub.URL
}

// config hashes the settings that could change a verdict. The target's name,
// token and timing are left out, so editing those resubmits nothing. Intent ids
// depend on this hash, so it must stay the same across releases.
func (t Settings) config() string {
	m := t.ModelHub
	return digest("v1", t.lane(), t.Framework, t.GPUs, t.Context, t.DType, t.Round, t.Local.Args, m.Command, m.RefCommand, m.Params)
}

func digest(parts ...any) string {
	sum := sha256.New()
	_ = json.NewEncoder(sum).Encode(parts) // plain data always encodes
	return hex.EncodeToString(sum.Sum(nil))
}
