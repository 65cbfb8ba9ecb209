// Package config reads drayman.yaml.
//
// A Config that Load returned is valid, has its defaults filled in and its paths made absolute, and is
// never changed afterwards.
package config

import (
	"net/netip"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/text/size"
)

// The built-in classes.
const (
	Interactive = "interactive"
	Batch       = "batch"
	Background  = "background"
)

// Config is one version of the file.
type Config struct {
	Path     string // empty if there is no file
	Listen   string
	StateDir string
	DataDir  string     // downloaded models and engines, shared by all configurations
	Memory   size.Pools // only the budgets that the file sets

	// PulledModels says how the models of the data folder are served. Empty lists them only if Models has no others.
	PulledModels string
	// Elsewhere has the names that the other nodes of a fleet serve. A pulled model that is not listed takes none of them.
	Elsewhere []string

	Models  map[string]Model
	Leases  map[string]Lease
	Classes map[string]Class
	Keys    map[string]Key
	Jobs    Jobs
	Edge    Edge
	Store   Store
	Fleet   Fleet
	Operation

	Responses Responses

	TrustedNetworks  []netip.Prefix // clients that need no key
	AllowedHosts     []string       // lower case; "*" and "*.example.org" are patterns
	AllowedOrigins   []string       // lower case scheme://host[:port]; "*" allows all
	CheckpointLimit  int64          // disk space for saved slots; zero saves none
	KeepPromptCaches time.Duration  // after their last use; zero saves none
	MaxBody          int64
	MaxQueue         int           // waiting requests per class
	Heartbeat        time.Duration // zero is off

	file    string // Path as the user gave it, for messages
	root    *node
	aliases *aliases

	withoutPulled *Config
}

// Model is one entry of `models`. At most one of Source, Cmd and URL is set, and none only
// for an engine that brings its own models, or with a Recipe.
type Model struct {
	Name    string
	Aliases []string // "*" matches any run of characters
	Class   string   // for requests that name none
	Kind    launch.Kind
	// Unlisted keeps the model out of model lists. Changing it does not restart the workers.
	Unlisted bool `json:"-"`
	// Pulled says that the model is served because it is in the data folder, and not because the file names it.
	Pulled bool `json:"-"`
	// Spellings are more names for it, which are never listed.
	Spellings []string `json:"-"`

	// These change requests, not workers, so changing them restarts nothing. See ParamsFor.
	Params   *Params            `json:"-"` // nil if there are none
	Variants map[string]*Params `json:"-"` // by the model's name or one of Aliases; Params are merged in
	// Lacking is set in a fleet. For each variant that not all of the model's nodes have, it names one that lacks it.
	Lacking map[string]string `json:"-"`

	Source     string
	Projector  string // a source too; empty takes the one found beside the weights
	Engine     string
	EnginePath string
	Context    int   // zero is the model's own
	GPUs       []int // nil lets drayman choose; empty is the CPU alone
	Args       []string
	Expect     string // the path of a receipt that the launch must match

	// Recipe is AutoRecipe or a recipe's id. Nothing of it is in the other fields until it has been applied.
	Recipe       string
	RecipeEngine string // `engine`, if the model's recipe gives that engine its whole command
	RecipeModel  string // `source` for such an engine, as the engine takes it: ORG/REPO or a path
	SlotsSet     bool   // the file sets Slots, which then overrides a recipe's

	Cmd  []string
	Stop []string
	// Address is where Cmd listens, and may have ${PORT} as its port. It is omitted when empty, so that the version
	// hash of a model that does not use it stays the same.
	Address string `json:",omitempty"`
	Env     map[string]string
	Dir     string // working folder: that of the file

	URL          string
	Token        string // value of the variable that `api_key_env` names
	UpstreamName string

	Ready        string
	LoadTimeout  time.Duration
	StallTimeout time.Duration // zero is never
	UnloadAfter  time.Duration // zero is never

	MemoryLimit int64 // hard, on the RAM of each worker; zero is none

	// Sleep has no steps if the engine's default applies. Like Address, these fields are omitted when zero.
	Sleep       launch.Sleep `json:",omitzero"`
	NeverSleeps bool         `json:",omitzero"`

	NoSpeculation bool `json:",omitzero"`
	NoProjector   bool `json:",omitzero"` // not even one that lies beside the weights

	Memory   size.Pools // declared; nil if not
	Slots    int
	Replicas int
	Hot      bool
	Pinned   bool
	Leases   map[string]int
}

// Lease is a resource that memory cannot describe.
type Lease struct {
	Exclusive bool // admits one resident model at a time
	Count     int  // otherwise, bounds the units held by running requests
}

// Class is a level of service. It is converted to sched.Class, which must have the same fields.
type Class struct {
	Priority    int
	MaxWait     time.Duration // zero is never
	Preemptible bool
}

// Key is an API key.
type Key struct {
	Name       string
	Secret     string // value of the variable that `env` names
	Class      string // default and highest class; empty is no cap
	Admin      bool   // `scope: admin`: may also load, unload and read logs
	MaxRunning int    // zero is no cap
}
