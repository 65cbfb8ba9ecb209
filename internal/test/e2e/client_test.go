package e2e

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/test/testkit/scripted"
)

type header = map[string]string

// ask is a request: a chat, unless it has a path.
type ask struct {
	model, user string
	stream      bool
	fields      object
	header      header
	path        string
	via         string // another base URL than the server's
}

// reply is all that a client saw.
type reply struct {
	status int
	header http.Header
	body   string
	err    error

	text          string
	code, message string // of an error, in the body or in an event
	done          bool   // a stream has had its [DONE]
}

func (r reply) String() string {
	return fmt.Sprintf("status %d, error %v, body %.600s", r.status, r.err, r.body)
}

// call is a request under way.
type call struct {
	leave    context.CancelFunc
	speaking chan struct{} // closed at the first text, or at the end
	wait     func() reply
}

var httpClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func (s *server) send(a ask) call {
	body := object{"model": a.model, "user": a.user, "stream": a.stream}
	if a.path == "" {
		body["messages"] = []object{{"role": "user", "content": "Hello"}}
	}
	maps.Copy(body, a.fields)
	text, _ := json.Marshal(body) // plain values always encode
	return s.request(http.MethodPost, cmp.Or(a.via, s.url)+cmp.Or(a.path, "/v1/chat/completions"), text, a.header)
}

func (s *server) request(method, url string, body []byte, h header) call {
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	speaking, result := make(chan struct{}), make(chan reply, 1)
	spoke := sync.OnceFunc(func() { close(speaking) })
	go func() {
		defer cancel()
		defer spoke()
		req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
		if err != nil {
			result <- reply{err: err}
			return
		}
		req.Header.Set("Content-Type", "application/json")
		if s.key != "" {
			req.Header.Set("Authorization", "Bearer "+s.key)
		}
		for name, value := range h {
			req.Header.Set(name, value)
		}
		req.Host = cmp.Or(h["Host"], req.Host)
		result <- receive(req, spoke)
	}()
	return call{leave: cancel, speaking: speaking, wait: sync.OnceValue(func() reply { return <-result })}
}

func receive(req *http.Request, spoke func()) reply {
	resp, err := httpClient.Do(req)
	if err != nil {
		return reply{err: err}
	}
	defer resp.Body.Close()
	r := reply{status: resp.StatusCode, header: resp.Header}
	var body strings.Builder
	lines := bufio.NewScanner(io.TeeReader(resp.Body, &body))
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		line := strings.TrimPrefix(lines.Text(), "data: ")
		r.done = r.done || line == "[DONE]"
		v := gjson.Parse(line)
		r.text += v.Get("choices.0.delta.content").Str + v.Get("choices.0.message.content").Str
		if r.text != "" {
			spoke()
		}
		if e := v.Get("error"); e.Exists() {
			r.code, r.message = e.Get("code").String(), e.Get("message").Str
		}
	}
	r.body, r.err = body.String(), lines.Err()
	return r
}

func (s *server) do(a ask) reply { return s.send(a).wait() }

func (s *server) get(path string, h header) reply {
	return s.request(http.MethodGet, s.url+path, nil, h).wait()
}

func bearer(key string) header { return header{"Authorization": "Bearer " + key} }

// answered requires the whole of a scripted worker's answer.
func (s *server) answered(r reply, model string) {
	s.Helper()
	streamed := strings.HasPrefix(r.header.Get("Content-Type"), "text/event-stream")
	if r.status != http.StatusOK || r.err != nil || r.code != "" || r.text != scripted.Text(model, 5) || r.done != streamed {
		s.Errorf("want the answer of %s, got %v", model, r)
	}
}

// chat asks each model in turn, and requires its answer.
func (s *server) chat(models ...string) {
	s.Helper()
	for _, model := range models {
		s.answered(s.do(ask{model: model}), model)
	}
}

func (s *server) refused(r reply, status int, code reason.Code, parts ...string) {
	s.Helper()
	if r.status != status || r.code != string(code) {
		s.Errorf("want %d %s, got %v", status, code, r)
		return
	}
	s.contains(r.message, parts...)
}

// brokeOff requires a stream that a worker's death ended with an error event.
func (s *server) brokeOff(r reply, lastWords ...string) {
	s.Helper()
	s.refused(r, http.StatusOK, reason.WorkerExited, lastWords...)
}

// hold returns a stream that has begun, and keeps its slot until release.
func (s *server) hold(model string) call {
	c := s.send(ask{model: model, user: scripted.Held, stream: true})
	<-c.speaking
	return c
}

// sendMany sends a request n times at once.
func (s *server) sendMany(n int, a ask) []call {
	calls := make([]call, n)
	for i := range calls {
		calls[i] = s.send(a)
	}
	return calls
}

// status queries /drayman/v1/status by the names on the wire.
func (s *server) status(query string) gjson.Result {
	s.Helper()
	r := s.get("/drayman/v1/status", nil)
	if r.status != http.StatusOK {
		s.Fatalf("status: %v", r)
	}
	return gjson.Get(r.body, query)
}

func (s *server) about(model, query string) gjson.Result {
	s.Helper()
	return s.status(fmt.Sprintf("models.#(name==%q).%s", model, query))
}

func (s *server) pid(model string) int { return int(s.about(model, "workers.0.pid").Int()) }

func (s *server) awaitState(model, state string) {
	s.Helper()
	s.until(model+" is "+state, func() bool { return s.about(model, "state").Str == state })
}

// awaitRequests waits until exactly n requests run or wait.
func (s *server) awaitRequests(n int64) {
	s.Helper()
	s.until(fmt.Sprint("there are ", n, " requests"), func() bool { return s.status("requests.#").Int() == n })
}

func (s *server) sdk() *openai.Client {
	return new(openai.NewClient(option.WithBaseURL(s.url+"/v1"), option.WithAPIKey("none"), option.WithMaxRetries(0), option.WithHTTPClient(httpClient)))
}

func sdkChat(model, prompt string, tokens int64) openai.ChatCompletionNewParams {
	return openai.ChatCompletionNewParams{
		Model: model, MaxTokens: openai.Int(tokens), Temperature: openai.Float(0),
		Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(prompt)},
	}
}

// sdkStream returns the text that the official SDK reads from a stream.
func (s *server) sdkStream(params openai.ChatCompletionNewParams) (string, error) {
	stream := s.sdk().Chat.Completions.NewStreaming(s.Context(), params)
	defer stream.Close()
	text := ""
	for stream.Next() {
		for _, choice := range stream.Current().Choices {
			text += choice.Delta.Content
		}
	}
	return text, stream.Err()
}
