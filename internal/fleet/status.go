// Package fleet tracks the nodes that share a PostgreSQL store: which ones exist, what each serves, and which of them
// should get a request.
//
// The table of nodes is the only authority on membership. A Member writes its own row and reads the
// others in the background, and answers every question from memory, so no request waits for the database.
package fleet

import "drayman/internal/core/launch"

// State is a node's stage of life.
type State string

// The states.
const (
	Starting State = "starting" // it has its name, and does not listen yet
	Serving  State = "serving"
	Draining State = "draining" // it was told to take no new work, and may still have some
	Drained  State = "drained"  // and now has none
	Stopped  State = "stopped"  // it shut down
	Lost     State = "lost"     // silent for longer than its lease
)

// Status is the fleet as one node sees it. Its JSON form is public.
type Status struct {
	Node  string      `json:"node"` // the one that answers
	Store StoreStatus `json:"store"`
	Nodes []Node      `json:"nodes"` // by name
}

// StoreStatus is whether this node reaches the database.
type StoreStatus struct {
	State string `json:"state"` // "up" or "down"
	Error string `json:"error,omitempty"`
	// AgeMs is the time since the table of nodes was last read.
	AgeMs int64 `json:"age_ms"`
}

// Node is one member.
type Node struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	// Drain says that it was told to take no new work. That outlasts a stop.
	Drain  bool  `json:"drain"`
	SeenMs int64 `json:"seen_ms"` // since its last heartbeat
	Report
	// Warning is for people: why this node cannot reach it, say.
	Warning string `json:"warning,omitempty"`
}

// Report is what a node says of itself.
type Report struct {
	Address  string `json:"address"`  // a URL
	Hardware string `json:"hardware"` // its cards, or else its processor
	// HardwareID is the same for machines with the same processor and cards, and is the one that results and recipes record.
	HardwareID string `json:"hardware_id"`
	// Kind names a group of nodes with the same hardware, which share the results of a campaign.
	Kind    string  `json:"kind"`
	Room    Room    `json:"room,omitzero"`
	Version string  `json:"version"`
	Models  []Model `json:"models"`
	Load    Load    `json:"load"`
	// Refusing says that it takes no new work from the fleet: it knows of its drain, or is stopping.
	Refusing bool `json:"refusing,omitempty"`
	// Unreached names the nodes that it cannot call.
	Unreached []string `json:"unreached,omitempty"`
}

// Load is the work on a node.
type Load struct {
	Running int `json:"running"`
	Waiting int `json:"waiting"`
	// Forwarded counts the open requests that it has sent to other nodes, except those that arrived during a drain.
	Forwarded int   `json:"forwarded"`
	Reserved  int64 `json:"reserved_bytes"` // these two are summed over its pools
	Budget    int64 `json:"budget_bytes"`
}

// Model is one model of one node.
type Model struct {
	Name     string   `json:"name"`
	Aliases  []string `json:"aliases,omitempty"`
	Unlisted bool     `json:"unlisted,omitempty"`
	// Variants are the names that choose other request parameters.
	Variants []string    `json:"variants,omitempty"`
	Class    string      `json:"class"`
	Engine   string      `json:"engine,omitempty"`
	Kind     launch.Kind `json:"kind,omitempty"`
	Context  int         `json:"context,omitempty"`
	State    string      `json:"state"`  // as in the node's own status
	Loaded   bool        `json:"loaded"` // it has a worker, which may still be loading
	Slots    int         `json:"slots"`  // of all its workers
	Running  int         `json:"running"`
	Waiting  int         `json:"waiting"`
	// WaitMs and RunMs are the forecast for a short request of the model's own class.
	WaitMs float64 `json:"wait_ms"`
	RunMs  float64 `json:"run_ms"`
	// Timed says that RunMs rests on requests that the node has served, and is not a first guess.
	Timed bool `json:"timed,omitempty"`
	// Refuses says that waiting would not help: the model never fits, or lacks its engine.
	Refuses bool `json:"refuses,omitempty"`
	// RawVectors says that Ollama's /api/embeddings does not normalise its vectors.
	RawVectors bool `json:"raw_vectors,omitempty"`
}
