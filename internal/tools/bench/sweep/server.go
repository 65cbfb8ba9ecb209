// Package sweep measures how fast a launch is, and whether it has become
// slower.
//
// Run follows the protocol "bench/sweep.py v1" and writes its result file. A
// gate is a check of one figure against its baseline in a best-known file.
// Measure times one workload, for tools that compare launches themselves.
package sweep

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
	"drayman/internal/tools/bench"
)

// The flavours of API.
const (
	SGLang   = "sglang"
	VLLM     = "vllm"
	LlamaCpp = "llama.cpp"
	OpenAI   = "openai"
)

const (
	askTimeout     = time.Minute
	defaultTimeout = 7200 * time.Second
	// assumedContext is used if the server does not report its context length.
	assumedContext = 131072
	defaultVocab   = 150000
)

// Server is a server under test: what it has reported about itself, and how to
// make prompts for it.
type Server struct {
	Endpoint launch.Endpoint
	API      string
	Model    string // the name in requests
	Version  string // of the engine
	// These are zero if the server does not report them.
	Context, Slots, Vocab int

	entry    json.RawMessage // in /v1/models
	settings map[string]any  // those that bear on speed
	info     gjson.Result    // SGLang's arguments

	shared *sharedCache // nil if each slot has a cache of its own

	vocabMax int // random ids stay below it
	timeout  time.Duration
	onToken  func()
	words    wordScale
	strict   bool // it refuses fields that OpenAI does not have
}

// refusal is a reply other than 200 to an untimed request.
type refusal struct {
	status     int
	path, text string
}

func (r *refusal) Error() string { return fmt.Sprintf("%s answered %d: %s", r.path, r.status, r.text) }

// Discover asks a server what it is. An empty api is detected, and an empty model is the one that it serves.
func Discover(ctx context.Context, to launch.Endpoint, api, model string) (*Server, error) {
	s := &Server{Endpoint: to, API: api, Model: model, timeout: defaultTimeout, settings: map[string]any{}}
	list, listErr := s.ask(ctx, "/v1/models", nil)
	lacksRoute := []int{http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented}
	if refused, ok := errors.AsType[*refusal](listErr); listErr != nil && (!ok || !slices.Contains(lacksRoute, refused.status)) {
		return nil, listErr
	}
	models := list.Get("data").Array()
	var entry gjson.Result
	if i := slices.IndexFunc(models, func(m gjson.Result) bool { return m.Get("id").Str == model }); i >= 0 {
		entry = models[i]
	} else if len(models) == 1 || len(models) > 1 && model == "" {
		entry = models[0]
	}
	s.Model, s.entry = cmp.Or(model, entry.Get("id").Str), json.RawMessage(entry.Raw)
	s.Context = firstInt(entry, "max_model_len", "meta.n_ctx", "context_length", "context_window")
	s.Vocab = firstInt(entry, "meta.n_vocab", "vocab_size")
	if s.API == "" {
		s.API = s.detect(ctx, entry)
	}
	var err error
	switch s.API {
	case SGLang:
		err = s.describeSGLang(ctx)
	case LlamaCpp:
		err = s.describeLlamaCpp(ctx, entry)
	case VLLM:
		if model == "" && len(models) > 1 {
			return nil, fmt.Errorf("the server has %d models (%s); name one with --model", len(models), bench.Complaint([]byte(list.Get("data.#.id").Raw)))
		}
		version, _ := s.ask(ctx, "/version", nil) // a proxy may not pass it on
		s.Version = version.Get("version").Str
		if root := entry.Get("root").Str; root != "" {
			s.settings["weights"] = root // one name may be served from other files
		}
		fallthrough
	default:
		if s.Model == "" {
			err = fmt.Errorf("the server lists no model (%w); check the address, or name one with --model", cmp.Or(listErr, errors.New("/v1/models has none")))
		}
	}
	s.vocabMax = min(cmp.Or(s.Vocab, defaultVocab), defaultVocab)
	if s.Context > 0 {
		s.settings["context_length"] = s.Context
	}
	return s, err
}

func (s *Server) detect(ctx context.Context, entry gjson.Result) string {
	if api, ok := map[string]string{"vllm": VLLM, "sglang": SGLang, "llamacpp": LlamaCpp, "drayman": OpenAI}[entry.Get("owned_by").Str]; ok {
		return api
	}
	if info, err := s.sglangInfo(ctx); err == nil && info.IsObject() && !info.Get("vllm_config").Exists() {
		return SGLang
	}
	if props, _ := s.ask(ctx, "/props", nil); props.Get("default_generation_settings").Exists() {
		return LlamaCpp
	}
	return OpenAI
}

func (s *Server) sglangInfo(ctx context.Context) (gjson.Result, error) {
	info, err := s.ask(ctx, "/server_info", nil)
	if err != nil {
		if older, err := s.ask(ctx, "/get_server_info", nil); err == nil {
			return older, nil
		}
	}
	return info, err
}

// SGLang reports all its arguments, including keys. So of its text settings,
// only those that choose a method are kept.
var (
	methodSetting = regexp.MustCompile(`(dtype|backend|quantization|algorithm|policy)$`)
	// The last two depend on how much memory was free at the start.
	volatileSetting = regexp.MustCompile(`seed|port$|_time$|throughput|key|secret|password|^max_total_num_tokens$|^max_req_input_len$`)
)

func (s *Server) describeSGLang(ctx context.Context) error {
	info, err := s.sglangInfo(ctx)
	if err != nil {
		return fmt.Errorf("%w; is it SGLang? Leave out --api to have it detected", err)
	}
	s.info = info
	if info.Get("server_args").IsObject() {
		s.info = info.Get("server_args")
	}
	s.Context = cmp.Or(firstInt(info, "context_length", "server_args.context_length"), s.Context)
	s.Vocab = cmp.Or(firstInt(info, "vocab_size", "model_config.vocab_size"), s.Vocab)
	s.Slots, s.Version = firstInt(s.info, "max_running_requests"), info.Get("version").Str
	s.Model = cmp.Or(s.Model, s.info.Get("served_model_name").Str, s.info.Get("model_path").Str)
	for key, value := range s.info.Map() {
		plain := value.Type == gjson.Number || value.IsBool() || value.Type == gjson.String && methodSetting.MatchString(key)
		if plain && !volatileSetting.MatchString(key) {
			s.settings[key] = value.Value()
		}
	}
	return nil
}

func (s *Server) describeLlamaCpp(ctx context.Context, entry gjson.Result) error {
	props, err := s.ask(ctx, "/props?model="+url.QueryEscape(s.Model), nil)
	if err != nil {
		return fmt.Errorf("%w; --api openai measures a server that has only OpenAI's routes", err)
	}
	s.Context = cmp.Or(firstInt(props, "default_generation_settings.n_ctx"), s.Context)
	s.Slots, s.Version = firstInt(props, "total_slots"), props.Get("build_info").Str
	s.settings["slots"] = s.Slots
	if size := entry.Get("meta.size"); size.Exists() {
		s.settings["weights_bytes"] = size.String()
	}
	return nil
}

func firstInt(in gjson.Result, paths ...string) int {
	for _, path := range paths {
		if n := in.Get(path).Int(); n > 0 {
			return int(n)
		}
	}
	return 0
}

// window is the context length to plan with.
func (s *Server) window() int { return cmp.Or(s.Context, assumedContext) }

// ask makes an untimed request: a POST if it has a body.
func (s *Server) ask(ctx context.Context, path string, body object) (gjson.Result, error) {
	reply, err := s.fetch(ctx, path, body)
	if err == nil && !json.Valid(reply) {
		return gjson.Result{}, &refusal{http.StatusNotFound, path, "its reply is not JSON"}
	}
	return gjson.ParseBytes(reply), err
}

func (s *Server) fetch(ctx context.Context, path string, body object) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	status, reply, err := bench.Ask(ctx, s.Endpoint, path, body)
	path, _, _ = strings.Cut(path, "?")
	switch {
	case status == 0:
		return nil, fmt.Errorf("cannot reach the server: %w; check that it is running, and its address", err)
	case err != nil:
		return nil, fmt.Errorf("read %s: %w", path, err)
	case status == http.StatusUnauthorized:
		return nil, &refusal{status, path, "it wants a key; name the variable that holds one with --key-env"}
	case status != http.StatusOK:
		return nil, &refusal{status, path, bench.Complaint(reply)}
	}
	return reply, nil
}
