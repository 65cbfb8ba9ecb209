// Package pyserver is what vLLM and SGLang have in common. Each is a Python server that reads a transformers folder,
// runs many requests on one shared cache, and speaks a dialect of OpenAI's chat completions.
//
// A Server describes one of them. This package plans its launch, and calls its workers: every conversation goes
// as a streamed chat completion. The server keeps the template and the parsers, also when a reply is continued.
package pyserver

import (
	"context"

	"drayman/internal/core/launch"
	"drayman/internal/core/ticket"
	"drayman/internal/engine"
	"drayman/internal/engine/kit"
	"drayman/internal/text/rawjson"
)

// Server describes an engine, and implements engine.Engine.
type Server struct {
	// Name is as in `engine:`. It is also the name of the program, of its Python package, and of the owner in /v1/models.
	Name    string
	Version string // that drayman installs

	Flags Flags
	// TrimsWindows says that a layer with a sliding window caches only that window.
	TrimsWindows bool
	// Launch returns the command, environment and way to sleep of a worker, less the user's own `args`.
	Launch func(Plan) launch.Launch
	// SleepOfCommand gives a launch with the user's own command its way to sleep, if its flags allow one.
	SleepOfCommand func(*launch.Launch, Args)
	// SleepOfServer asks a running server how it can sleep. It returns nil if it cannot, or does not say.
	SleepOfServer func(context.Context, launch.Endpoint) *launch.Sleep

	// Order finds out how a worker reads `priority`.
	Order func(context.Context, launch.Endpoint) (Order, error)
	// Renamed has the server's own names for fields of a request. A value is wrapped in an object for each dot.
	Renamed map[string]string
	// Optional has the fields that a worker may lack the flags for, each with some words of its refusal.
	Optional map[string]string
	// LimitTooLarge are some words of its refusal of a limit on tokens that is above the whole context.
	LimitTooLarge string
	// WithTokens is the field that gives a chat completion its prompt as token ids. It is nil for a server
	// whose streams do not tell the ids.
	WithTokens func(ids []int) rawjson.Edit
	// WithPrefill are the fields that make the server go on with the text of a last assistant message.
	WithPrefill []rawjson.Edit
	// Health is a route that fails once the engine behind the server has died. It is empty if they die together.
	Health string
}

// Flags are the names of a server's flags. Each lists all its spellings.
type Flags struct {
	Context, Slots, Parallel []string
	// Own are set by drayman alone: the model, its name and its address.
	Own []string
}

// Order is how a worker reads `priority`.
type Order int

// The orders.
const (
	NoPriorities Order = iota
	LowFirst
	HighFirst
)

// Installer finds and installs the server's program.
func (s *Server) Installer() kit.Spec {
	packages := kit.Python{Packages: []string{s.Name + "==" + s.Version}, Check: "import " + s.Name}
	return kit.Spec{Name: s.Name, Kind: launch.Chat, Runtime: kit.PythonProgram{Name: s.Name, Python: packages}}
}

// Abilities implements engine.Engine.
func (*Server) Abilities() engine.Abilities { return engine.Abilities{Continues: true} }

// Resumable implements engine.Engine.
func (*Server) Resumable(req *engine.Request) bool {
	return usesChatEvents(req) && req.ChatErr == nil && continuable(req.Chat)
}

// Attach implements engine.Engine.
func (s *Server) Attach(_ context.Context, w engine.Worker) ticket.Session {
	return &session{server: s, worker: w}
}

// NewJob implements engine.Engine.
func (s *Server) NewJob(req *engine.Request, ask ticket.Ask) engine.Job {
	return &job{server: s, req: req, ask: ask}
}
