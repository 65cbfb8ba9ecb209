//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"
)

// agentPatience bounds a run of an agent, apart from the pauses that a test asks for.
const agentPatience = 4 * time.Minute

// agentRun is one agent and its drayman. Between them is a proxy that records each
// request and lets a test act at a chosen moment.
type agentRun struct {
	*server
	agent
	executable string
	userEnv    []string // more variables for `drayman launch`
	// hideContext takes the context's size out of the model's description, so that the agent is not told it.
	hideContext bool
	pause       time.Duration // how long the hooks below may take

	// beforeTurn runs before drayman gets a request that offers tools.
	beforeTurn func(turn int)
	// onArguments runs at each piece of a tool call's arguments. Drayman's stream goes on meanwhile.
	onArguments func(piece string)

	mu        sync.Mutex
	exchanges []*exchange
}

// exchange is one request of the agent, and what came back.
type exchange struct {
	request        string
	header         http.Header
	status         int
	failure        string // the body or the event that has an error
	prompt, cached int64  // tokens
}

// isTurn tells the agent's own conversation from side requests, such as one for a title.
func (e *exchange) isTurn() bool { return gjson.Get(e.request, "tools.#").Int() > 0 }

func (r *agentRun) address() string { return strings.TrimPrefix(r.url, "http://") }

// run runs the agent to its end, and returns the end of its output.
func (r *agentRun) run() (output string, err error) {
	// A test's own folder has too long a name for a socket.
	dir, err := os.MkdirTemp("", "agent")
	r.must(err)
	defer os.RemoveAll(dir)
	socket := filepath.Join(dir, "socket")
	listener, err := net.Listen("unix", socket)
	r.must(err)
	proxy := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(r.forward)}}
	proxy.Start()
	defer func() {
		proxy.Close()
		r.Log("\n" + r.transcript())
	}()

	ctx, cancel := context.WithTimeout(r.Context(), agentPatience+r.pause)
	defer cancel()
	out, err := r.isolated(ctx, socket).CombinedOutput()
	return string(out[max(0, len(out)-1000):]), err
}

func (r *agentRun) forward(w http.ResponseWriter, in *http.Request) {
	body, err := io.ReadAll(in.Body)
	if err != nil {
		return
	}
	e := &exchange{request: string(body), header: in.Header}
	if e.isTurn() && r.beforeTurn != nil {
		r.beforeTurn(len(r.turns()))
	}
	r.mu.Lock()
	r.exchanges = append(r.exchanges, e)
	r.mu.Unlock()

	out, err := http.NewRequestWithContext(in.Context(), in.Method, r.url+in.RequestURI, bytes.NewReader(body))
	if err != nil {
		panic(err)
	}
	out.Header = in.Header
	resp, err := httpClient.Do(out)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer resp.Body.Close()
	e.status = resp.StatusCode
	maps.Copy(w.Header(), resp.Header)
	w.WriteHeader(resp.StatusCode)
	lines := bufio.NewReader(resp.Body)
	for err == nil {
		var line string
		line, err = lines.ReadString('\n')
		if r.hideContext && in.Method == http.MethodGet {
			line = strings.ReplaceAll(line, `"context_length"`, `"context_hidden"`) // of the same length
		}
		fmt.Fprint(w, line)
		_ = http.NewResponseController(w).Flush() // the agent may have left
		event := gjson.Parse(strings.TrimPrefix(line, "data: "))
		e.note(event)
		if piece := argumentsIn(event); piece != "" && r.onArguments != nil {
			r.onArguments(piece)
		}
	}
}

// note reads usage and errors from an event of any of the three formats.
func (e *exchange) note(event gjson.Result) {
	if !event.IsObject() {
		return
	}
	if event.Get("error").IsObject() || event.Get("response.error").IsObject() || event.Get("type").Str == "error" {
		e.failure = strings.TrimSpace(event.Raw)
	}
	for _, path := range []string{"usage", "response.usage", "message.usage"} {
		count := func(key string) int64 { return event.Get(path + "." + key).Int() }
		// Anthropic's input_tokens leave out the cached ones.
		read := count("cache_read_input_tokens")
		e.prompt = max(e.prompt, count("prompt_tokens"), count("input_tokens")+read)
		e.cached = max(e.cached, read, count("prompt_tokens_details.cached_tokens"), count("input_tokens_details.cached_tokens"))
	}
}

func argumentsIn(event gjson.Result) string {
	if event.Get("type").Str == "response.function_call_arguments.delta" {
		return event.Get("delta").Str
	}
	return cmp.Or(event.Get("delta.partial_json").Str, event.Get("choices.0.delta.tool_calls.0.function.arguments").Str)
}

func (r *agentRun) turns() []*exchange {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.exchanges), func(e *exchange) bool { return !e.isTurn() })
}

func (r *agentRun) transcript() string {
	var b strings.Builder
	for _, e := range r.exchanges {
		fmt.Fprintf(&b, "%6d bytes, tools %-5v: status %d, %5d tokens, %5d cached %.400s\n", len(e.request), e.isTurn(), e.status, e.prompt, e.cached, e.failure)
	}
	return b.String()
}
