package api

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"drayman/internal/core/launch"
	"drayman/internal/core/reason"
	"drayman/internal/core/ticket"
)

func TestEveryStreamEndsWellOrWithAnError(t *testing.T) {
	for _, c := range []struct {
		path, sent, tail string
		outcome          ticket.Outcome
	}{
		{chatPath, ": hello\r\n\r\n" + token + finish + done, token + finish + done, ticket.Answered},
		{chatPath, token + finish, finish + done, ticket.Answered},
		{chatPath, token, `"code":"worker_exited","param":null}}` + "\n\n", ticket.Abandoned},
		{chatPath, finish + strings.Replace(token, "0", "1", 1), `"code":"worker_exited","param":null}}` + "\n\n", ticket.Abandoned},
		{chatPath, token + `data: {"choi`, `"code":"worker_exited","param":null}}` + "\n\n", ticket.Abandoned},
		{chatPath, token + `data: {"error":{"message":"oops","code":500,"n":1}}` + "\n\n", `{"message":"oops","code":"worker_error","n":1,"type":"server_error","param":null}}` + "\n\n", ticket.Rejected},
		{"/v1/messages", "event: message_start\ndata: {}\n\n" + done, `"type":"api_error","code":"worker_exited"}}` + "\n\n", ticket.Abandoned},
		{"/v1/responses", `data: {"type":"response.incomplete"}` + "\n\n", `incomplete"}` + "\n\n", ticket.Answered},
	} {
		r := newRig(t, says(c.sent))
		r.Retries = 1
		if a := r.do(c.path, streamed); a.status != 200 || a.err != nil || !strings.HasSuffix(a.body, c.tail) || strings.Count(a.body, token) > 1 {
			t.Errorf("%q gave %d %q, %v", c.sent, a.status, a.body, a.err)
		}
		r.outcome(c.outcome)
	}
}

func TestWorkerErrorsKeepTheirStatus(t *testing.T) {
	for _, c := range []struct {
		engine, path string
		status       int
		body         string
		want         int
		says         string
	}{
		{launch.Generic, chatPath, 400, `{"error":{"message":"long","code":"context_length_exceeded"}}`, 400, "context_length_exceeded"},
		{launch.Generic, "/v1/messages", 500, "Traceback", 500, `{"type":"error","error":{"message":"Traceback"`},
		{launch.Generic, "/v1/rerank", 404, `{"detail":"Not Found"}`, 404, "lacks the /v1/rerank API"},
		{launch.Generic, chatPath, 401, "no", 502, "api_key_env"},
		{launch.Generic, chatPath, 200, `{"choices":[]}`, 502, "plain JSON"},
		{launch.LlamaCpp, chatPath, 500, `{"error":{"message":"'messages' is required"}}`, 400, "bad_request"},
		{launch.LlamaCpp, chatPath, 200, `data: {"error":{"code":500,"message":"Context size has been exceeded."}}` + "\n\n", 500, "Context size"},
		{launch.LlamaCpp, "/v1/images/generations", 200, "", 400, "cannot serve"},
	} {
		r := newRig(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(c.status); send(w, c.body) })
		r.Turn.Launch.Engine, r.cfg.Heartbeat = c.engine, time.Hour
		r.expect(r.do(c.path, streamed), c.want, c.says)
		r.outcome(ticket.Rejected)
	}
}

func TestHeartbeatsThenAFailedLoad(t *testing.T) {
	r := newRig(t, echo)
	r.cfg.Heartbeat, r.Hold = time.Millisecond, make(chan struct{})
	r.Turn = ticket.Turn{Err: reason.New(reason.LoadFailed, "invalid magic")}
	body := bufio.NewReader(r.open(chatPath, streamed))
	for range 3 {
		if line, _ := body.ReadString('\n'); line[0] != ':' && line != "\n" {
			t.Fatalf("got %q while waiting", line)
		}
	}
	close(r.Hold)
	if rest, _ := io.ReadAll(body); !strings.Contains(string(rest), `data: {"error":{"message":"invalid magic"`) {
		t.Errorf("got %q", rest)
	}
	r.expect(r.do(chatPath, plain), 502, "load_failed")
}

func TestBrokenConnectionStartsAgain(t *testing.T) {
	var calls atomic.Int32
	r := newRig(t, func(w http.ResponseWriter, _ *http.Request) {
		send(w, `{"usage":{"prompt_tokens":7,"completion_tokens":3,`)
		if calls.Add(1) == 1 {
			panic(http.ErrAbortHandler)
		}
		send(w, `"prompt_tokens_details":{"cached_tokens":2}}}`)
	})
	r.Retries = 1
	r.expect(r.do(chatPath, plain), 200, "cached_tokens")
	if got := soon(t, r.Results); got.Ran <= 0 ||
		got != (ticket.Result{Outcome: ticket.Answered, PromptTokens: 7, CachedTokens: 2, OutputTokens: 3, Ran: got.Ran}) {
		t.Errorf("got %+v", got)
	}
}

func TestLeavingFreesThePlaceAndTheWorker(t *testing.T) {
	for _, c := range []struct{ when, body string }{{"queued", streamed}, {"silent", streamed}, {"silent", plain}, {"streaming", streamed}} {
		arrived, hungUp := make(chan bool, 1), make(chan bool, 1)
		r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
			if c.when == "streaming" {
				send(w, token)
			}
			arrived <- true
			hang(req)
			hungUp <- true
		})
		if c.when == "queued" {
			r.Hold = make(chan struct{})
		}
		ctx, leave := context.WithCancel(t.Context())
		go func() {
			if resp, err := http.DefaultClient.Do(r.request(chatPath, c.body).WithContext(ctx)); err == nil {
				_, _ = io.Copy(io.Discard, resp.Body)
				resp.Body.Close()
			}
		}()
		if soon(t, r.Asks); c.when != "queued" {
			soon(t, arrived)
		}
		leave()
		if r.outcome(ticket.Abandoned); c.when != "queued" {
			soon(t, hungUp)
		}
	}
}

func TestServerThatEndsARequestSaysWhy(t *testing.T) {
	ctx, stop := context.WithCancelCause(t.Context())
	defer stop(nil)
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) { send(w, token); hang(req) })
	front := httptest.NewUnstartedServer(r.handler)
	front.Config = NewServer(r.handler, r.handler.Log)
	front.Config.BaseContext = func(net.Listener) context.Context { return ctx }
	front.Start()
	defer front.Close()
	r.url = front.URL
	body := r.open(chatPath, streamed)
	stop(reason.New(reason.ShuttingDown, "going down"))
	if text, err := io.ReadAll(body); err != nil || !strings.Contains(string(text), "shutting_down") {
		t.Errorf("got %q, %v", text, err)
	}
}

func TestNoTokenIsHeldBack(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) { send(w, token); hang(req) })
	if line, err := bufio.NewReader(r.open(chatPath, streamed)).ReadString('\n'); line+"\n" != token {
		t.Errorf("got %q, %v", line, err)
	}
}

func TestKeepAlivesAreNotProgress(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
		for ; req.Context().Err() == nil; time.Sleep(5 * time.Millisecond) {
			send(w, ": alive\n\nevent: ping\ndata: {}\n\n")
		}
	})
	r.Turn.Launch.StallTimeout = 100 * time.Millisecond
	r.expect(r.do(chatPath, streamed), 504, "stall_timeout")
	r.outcome(ticket.Stalled)
}

func TestClientThatStopsReadingIsDroppedWithoutAStall(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, req *http.Request) {
		for i := 0; i < 1000 && req.Context().Err() == nil; i++ {
			send(w, "data: "+strings.Repeat("x", 1<<18)+"\n\n")
		}
	})
	r.handler.stallTimeout, r.Turn.Launch.StallTimeout = 1500*time.Millisecond, time.Second
	r.open(chatPath, streamed)
	r.outcome(ticket.Abandoned)
}

func TestCutAudioAbortsTheConnection(t *testing.T) {
	r := newRig(t, func(w http.ResponseWriter, _ *http.Request) { send(w, "RIFF"); panic(http.ErrAbortHandler) })
	if a := r.do("/v1/audio/speech", streamed); a.body != "RIFF" || a.err == nil {
		t.Errorf("got %q, %v", a.body, a.err)
	}
}
