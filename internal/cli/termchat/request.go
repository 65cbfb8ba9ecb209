package termchat

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"drayman/internal/api"
	"drayman/internal/core/chat"
	"drayman/internal/core/client"
	"drayman/internal/core/reason"
	"drayman/internal/core/traceparent"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// reply is as much of an answer as has come.
type reply struct {
	chat.Choice
	usage       chat.Usage
	first, took time.Duration // until its first piece, and until its end
}

// ask streams one reply onto the screen. After an error it still returns what had come.
func (s *session) ask(ctx context.Context, past conversation, prompt string) (reply, error) {
	body := s.Settings.fields()
	body["model"], body["messages"] = s.model.Name, past.messages(s.Settings.System, prompt)
	body["stream"], body["stream_options"] = true, map[string]bool{"include_usage": true}
	server := client.For(s.model.Server.Endpoint)
	req, err := server.NewRequest(ctx, http.MethodPost, string(engine.Chat), bytes.NewReader(chat.Marshal(body)))
	if err != nil {
		return reply{}, err
	}
	req.Header.Set("Content-Type", "application/json")

	wait := &wait{server: s.model.Server, trace: traceparent.Ensure(ctx, req.Header), began: time.Now(), screen: s.screen}
	defer wait.watch(ctx)()
	resp, err := server.Do(req)
	if err != nil {
		return reply{}, cmp.Or(ctx.Err(), s.model.Server.Absent(err))
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return reply{}, api.ReadRefusal(s.model.Server.Endpoint.URL, resp)
	}
	etaMs, _ := strconv.ParseInt(resp.Header.Get("X-Drayman-Eta-Ms"), 10, 64) // zero is unknown
	wait.promised(time.Duration(etaMs) * time.Millisecond)

	r, err := s.receive(resp.Body, wait)
	if err != nil {
		return r, cmp.Or(ctx.Err(), err)
	}
	return r, nil
}

// receive reads a stream to its end.
func (s *session) receive(stream io.Reader, wait *wait) (r reply, err error) {
	var reader chat.Reader
	events := client.NewEvents(stream)
	for {
		event, err := events.Next()
		if err != nil && !errors.Is(err, io.EOF) {
			return r, fmt.Errorf("the reply broke off: %w", err)
		}
		if err != nil || string(event.Data) == "[DONE]" {
			break
		}
		chunk, err := rawjson.Parse(event.Data)
		if err != nil {
			return r, fmt.Errorf("the server's reply is not JSON: %w", err)
		}
		if failure := chunk.Get("error"); failure.IsObject() {
			return r, reason.New(reason.Code(failure.Get("code").Str), "%s", failure.Get("message").Str)
		}
		for _, e := range reader.Read(chunk) {
			r.Add(e)
			if e.Kind == chat.Text || e.Kind == chat.Reasoning {
				r.first = cmp.Or(r.first, time.Since(wait.began))
				s.show(e, wait)
			}
		}
	}
	r.usage, r.took = reader.Usage, time.Since(wait.began)
	if r.Reason == "" {
		return r, errors.New("the reply broke off before its end; `drayman logs` may say why")
	}
	return r, nil
}

// show puts a piece of text or reasoning on the screen.
func (s *session) show(e chat.Event, wait *wait) {
	hidden := e.Kind == chat.Reasoning && s.Settings.HideThinking
	wait.heard(hidden)
	if e.Kind == chat.Text {
		s.screen.text(e.Text)
	} else if !hidden {
		s.screen.reasoning(e.Text)
	}
}

// figures describes a whole reply's size and speed.
func (r reply) figures() string {
	u := r.usage
	text := fmt.Sprintf("%d tokens in (%d cached), %d out; first token after %.2fs, done after %.2fs", u.Prompt, u.Cached, u.Output, r.first.Seconds(), r.took.Seconds())
	if writing := cmp.Or(u.Decode, r.took-r.first); u.Output > 1 && writing > 0 {
		text += fmt.Sprintf("; %.1f tokens/s", float64(u.Output)/writing.Seconds())
	}
	return text
}
