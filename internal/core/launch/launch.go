// Package launch describes one way of running a model: weights, engine build, arguments and environment.
package launch

import (
	"time"

	"drayman/internal/text/size"
)

// Kind is what a model does.
type Kind string

// The kinds. A model of unknown kind is offered every route.
const (
	Unknown       Kind = ""
	Chat          Kind = "chat"
	Vision        Kind = "vision" // chat that also takes images
	Embedding     Kind = "embedding"
	Rerank        Kind = "rerank"
	Speech        Kind = "speech"
	Transcription Kind = "transcription"
	Image         Kind = "image"
	OCR           Kind = "ocr"
)

// Serves reports whether a model of this kind can do the wanted kind of work.
func (k Kind) Serves(want Kind) bool {
	return k == Unknown || want == Unknown || k == want || (k == Vision && (want == Chat || want == Transcription))
}

// The engines, which say how a worker is called.
const (
	LlamaCpp = "llama.cpp"
	Generic  = "openai" // any OpenAI-compatible server
	VLLM     = "vllm"
	SGLang   = "sglang"

	// drayman's own worker stands before each of these, and is called like a Generic one.
	Whisper   = "whisper.cpp"
	Piper     = "piper"
	Espeak    = "espeak-ng"
	RapidOCR  = "rapidocr"
	Tesseract = "tesseract"
)

// Placeholders in a command line, a stop command or an environment value.
const (
	PortVar   = "${PORT}"       // a free loopback port
	SocketVar = "${SOCKET}"     // a private unix socket, whose name ends in .sock
	KeyVar    = "${WORKER_KEY}" // the bearer token that drayman sends: the launch's, or else a random one
	PIDVar    = "${PID}"        // in a stop command, the process that was started
)

// AnyAnswer, as Ready, takes a server for ready once it answers at all.
const AnyAnswer = "none"

// Launch is everything needed to start one worker, or to reach one that runs elsewhere.
type Launch struct {
	Engine  string
	Kind    Kind
	Command []string          // empty when URL is set
	Env     map[string]string // added to drayman's own environment
	Dir     string            // working folder
	Stop    []string          // run to stop the worker, before any signal
	URL     string            // a server that drayman neither starts nor stops
	Address string            // the base URL of a Command, perhaps with PortVar; empty is loopback
	Token   string            // bearer token that the worker wants, if any
	Weights []string          // files that the worker reads

	Ready        string // path that answers 200 once the worker can serve
	LoadTimeout  time.Duration
	StallTimeout time.Duration // longest silence during a request; zero is no limit

	Name    string // model name to send to the worker; empty keeps the configured name
	Slots   int
	Context int        // tokens per request; zero if unknown
	Memory  size.Pools // declared or estimated

	// SharedCache is how many tokens the requests in all slots may have together. It is zero if each slot has a cache of its own.
	SharedCache int
	// MaxContext is the largest Context that the model could be launched with here. It is above Context
	// only if drayman chose that, and would reload the model for a longer prompt.
	MaxContext int
	// ContextBound is what keeps MaxContext from being larger.
	ContextBound Bound
	// Placement says, for people, what runs where and what was given up to make it fit.
	Placement string
	// Fit is nil unless drayman chose the placement.
	Fit *Fit
	// Smaller has, for each pool of which the launch could take less, the budget to try if it runs out of memory.
	Smaller size.Pools

	MemoryLimit int64 // hard, on RAM, with no swap; zero is none

	Sleep *Sleep // nil if the worker cannot sleep

	FixedState  *FixedState // nil if the worker's cache can be wound back to any token
	SavesPartly bool        // a slot that it has saved must not be restored

	Speculation Speculation

	About About
}

// FixedState describes a model that keeps a recurrent state or a sliding window. Its cache can be extended,
// but wound back only to a copy that the worker took while it read a prompt.
type FixedState struct {
	TokenBytes int64 // what its other layers, which see the whole context, keep for each token
}

// About is what the weights and the engine say of themselves. What is not known is zero.
type About struct {
	Architecture string // of a GGUF file
	Program      string // the engine's own
	Family       string
	Quantization string
	Dimensions   int    // of an embedding
	Pooling      string // how a text becomes one vector or score
	TokenBytes   int64  // cache for each token of context

	PredictionHeads bool // it can draft its own next tokens (MTP)
}

// Endpoint is where a running worker listens.
type Endpoint struct {
	URL    string // base URL, without a trailing slash or /v1
	Socket string // if set, dial this unix socket whatever the URL's host
	Token  string
}
