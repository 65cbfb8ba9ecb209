package scripted

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

type object = map[string]any

// request has the fields of all routes that the worker looks at.
type request struct {
	Model               string
	User                string
	Stream              bool
	StreamOptions       map[string]any `json:"stream_options"`
	MaxTokens           int            `json:"max_tokens"`
	MaxCompletionTokens int            `json:"max_completion_tokens"`
	Input               any
	Query               string
	Documents           []string
	Messages            json.RawMessage
	Tools               json.RawMessage
	fileSize            int64
}

// call is one inference request being answered.
type call struct {
	*Worker
	request
	ctx context.Context
	out http.ResponseWriter
	// end journals the end. It comes before the last bytes, so that a caller who has the whole reply finds it there.
	end func()
}

var routes = map[string]func(*call){
	"/v1/chat/completions":     func(c *call) { c.generate(true) },
	"/v1/completions":          func(c *call) { c.generate(false) },
	"/v1/embeddings":           (*call).embed,
	"/v1/rerank":               (*call).rerank,
	"/v1/audio/speech":         (*call).speak,
	"/v1/audio/transcriptions": (*call).transcribe,
	"/v1/ocr":                  (*call).recognize,
	"/v1/images/generations":   (*call).draw,
}

func (w *Worker) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	route := r.URL.Path
	if routes["/v1"+route] != nil {
		route = "/v1" + route
	}
	switch {
	case w.dead.Load():
		panic(http.ErrAbortHandler)
	case !w.ready.Load():
		fail(out, http.StatusServiceUnavailable, "Loading model")
	case route == "/health":
		send(out, http.StatusOK, object{"status": "ok"})
	case route == "/v1/models":
		send(out, http.StatusOK, object{"object": "list", "data": []object{{"id": w.script.Name, "object": "model"}}})
	case route == SleepPath && r.Method == http.MethodPost:
		w.fallAsleep(out, r)
	case route == WakePath && r.Method == http.MethodPost:
		w.wake(out, r)
	case routes[route] == nil || r.Method != http.MethodPost:
		fail(out, http.StatusNotFound, "no route "+r.Method+" "+route)
	default:
		w.infer(out, r, routes[route])
	}
}

func (w *Worker) infer(out http.ResponseWriter, r *http.Request, answer func(*call)) {
	req, err := readRequest(r)
	if err != nil {
		fail(out, http.StatusBadRequest, err.Error())
		return
	}
	event := func(kind string) Event {
		return Event{Kind: kind, Path: r.URL.Path, User: req.User, Model: req.Model, Trace: r.Header.Get("Traceparent")}
	}
	w.record(event(Begin), 1)
	var once sync.Once
	finish := func(kind string) { once.Do(func() { w.record(event(kind), -1) }) }
	defer finish(Cancelled)

	ctx, release := w.sleeper.abortable(r.Context())
	defer release()
	c := &call{Worker: w, request: req, ctx: ctx, out: out, end: func() { finish(End) }}
	if w.script.OOMAtRequest && w.crowded() {
		c.crash(OOMMessage)
	}
	if w.sick() {
		fail(out, http.StatusInternalServerError, "scripted sickness")
		return
	}
	if w.script.Hang {
		<-c.ctx.Done()
	}
	if c.pause(w.script.Delay) {
		answer(c)
	}
}

func readRequest(r *http.Request) (req request, err error) {
	// The server notices a client that leaves only once the body has been read.
	defer func() { _, _ = io.Copy(io.Discard, r.Body) }()
	if !strings.HasPrefix(r.Header.Get("Content-Type"), "multipart/") {
		err = json.NewDecoder(r.Body).Decode(&req)
		return req, err
	}
	file, header, err := r.FormFile("file")
	if err != nil {
		return req, err
	}
	return request{Model: r.FormValue("model"), User: r.FormValue("user"), fileSize: header.Size}, file.Close()
}

// pause also lasts while the worker sleeps. It reports whether the client is still there afterwards.
func (c *call) pause(d time.Duration) bool {
	if d > 0 {
		select {
		case <-c.ctx.Done():
		case <-time.After(d):
		}
	}
	c.sleeper.awaitWaking(c.ctx)
	return c.ctx.Err() == nil
}

func (c *call) crash(message string) {
	c.die(message)
	panic(http.ErrAbortHandler)
}

func (c *call) generate(chat bool) {
	n := cmp.Or(c.MaxCompletionTokens, c.MaxTokens, c.script.Tokens)
	if c.script.Tool != "" {
		n = min(n, c.script.Tokens) // agents allow far more than a reply needs
	}
	if c.Stream {
		c.out.Header().Set("Content-Type", "text/event-stream")
	}
	if c.mustCallTool() {
		c.callTool()
		return
	}
	for i := range n {
		if i > 0 && i == c.script.DieAfter {
			c.crash("fatal error: scripted crash")
		}
		if i == 1 && c.User == Held {
			c.hold(c.ctx)
		}
		if !c.pause(c.script.Interval) {
			return
		}
		if c.Stream {
			c.event(c.completion(chat, token(c.script.Name, i), nil))
		}
	}
	usage := object{"prompt_tokens": 1, "completion_tokens": n, "total_tokens": n + 1}
	c.end()
	if !c.Stream {
		whole := c.completion(chat, Text(c.script.Name, n), cmp.Or(c.script.Finish, "stop"))
		whole["usage"] = usage
		send(c.out, http.StatusOK, whole)
		return
	}
	last := c.completion(chat, "", cmp.Or(c.script.Finish, "stop"))
	c.event(last)
	if c.StreamOptions["include_usage"] == true {
		last["choices"], last["usage"] = []object{}, usage
		c.event(last)
	}
	fmt.Fprint(c.out, "data: [DONE]\n\n")
}

// completion is a whole reply, or one chunk of a stream.
func (c *call) completion(chat bool, text string, finish any) object {
	kind, choice := "text_completion", object{"index": 0, "finish_reason": finish}
	switch message := (object{"role": "assistant", "content": text}); {
	case !chat:
		choice["text"] = text
	case c.Stream:
		kind, choice["delta"] = "chat.completion.chunk", message
	default:
		kind, choice["message"] = "chat.completion", message
	}
	id := "cmpl-" + c.script.Name
	if c.script.Stamp {
		id = fmt.Sprint(id, " ", c.User, " ", time.Now().UnixNano())
	}
	return object{"id": id, "object": kind, "created": time.Now().Unix(), "model": c.script.Name, "choices": []object{choice}}
}

func (c *call) event(data object) {
	if c.script.Comments {
		fmt.Fprint(c.out, ": still here\n\n")
	}
	text, _ := json.Marshal(data)
	fmt.Fprintf(c.out, "data: %s\n\n", text)
	_ = http.NewResponseController(c.out).Flush()
}

// work takes the time of a request that has no tokens, and reports whether to answer.
func (c *call) work() bool {
	if !c.pause(c.script.Interval) {
		return false
	}
	c.end()
	return true
}

func (c *call) reply(body object) {
	if c.work() {
		send(c.out, http.StatusOK, body)
	}
}

// embed gives each input a vector of four numbers that depends on it alone.
func (c *call) embed() {
	inputs, many := c.Input.([]any)
	if !many {
		inputs = []any{c.Input}
	}
	data := []object{}
	for i, input := range inputs {
		hash := fnv.New32a()
		fmt.Fprint(hash, input)
		var vector []float64
		for _, b := range hash.Sum(nil) {
			vector = append(vector, float64(b)/256)
		}
		data = append(data, object{"object": "embedding", "index": i, "embedding": vector})
	}
	c.reply(object{"object": "list", "model": c.script.Name, "data": data, "usage": object{"prompt_tokens": len(data), "total_tokens": len(data)}})
}

// rerank scores a document by how many of the query's words it has, and puts the best first.
func (c *call) rerank() {
	results := []object{}
	for i, document := range c.Documents {
		score := 0
		for word := range strings.FieldsSeq(c.Query) {
			if strings.Contains(document, word) {
				score++
			}
		}
		results = append(results, object{"index": i, "relevance_score": score})
	}
	slices.SortStableFunc(results, func(a, b object) int { return b["relevance_score"].(int) - a["relevance_score"].(int) })
	c.reply(object{"model": c.script.Name, "results": results})
}

// speak answers with bytes that are not text, followed by the input.
func (c *call) speak() {
	if c.work() {
		c.out.Header().Set("Content-Type", "audio/wav")
		fmt.Fprint(c.out, "RIFF\x00\xff\r\n", c.Input)
	}
}

func (c *call) transcribe() {
	c.reply(object{"text": fmt.Sprintf("%s heard %d bytes", c.script.Name, c.fileSize)})
}

func (c *call) recognize() {
	c.reply(object{"text": fmt.Sprintf("%s read %d bytes", c.script.Name, c.fileSize), "pages": []object{}})
}

// draw answers with the signature of a PNG file.
func (c *call) draw() {
	c.reply(object{"created": time.Now().Unix(), "data": []object{{"b64_json": []byte("\x89PNG\r\n\x1a\n")}}})
}

func send(out http.ResponseWriter, status int, body object) {
	out.Header().Set("Content-Type", "application/json")
	out.WriteHeader(status)
	_ = json.NewEncoder(out).Encode(body)
}

func fail(out http.ResponseWriter, status int, message string) {
	send(out, status, object{"error": object{"code": status, "message": message, "type": "scripted_error"}})
}
