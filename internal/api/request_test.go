package api

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"drayman/internal/config"
	"drayman/internal/core/reason"
)

func zipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(text))
	w.Close()
	return b.String()
}

func TestBadRequestsNeverQueue(t *testing.T) {
	r := newRig(t, echo)
	huge := `{"x":"` + strings.Repeat("a", 1<<20) + `"}`
	const form = "Content-Type: multipart/form-data; boundary=b"
	for _, c := range []struct {
		path, body, header string
		status             int
		says               string
	}{
		{chatPath, `{"model":"chat","messages":[`, "", 400, "ends before"},
		{chatPath, `[1]`, "", 400, "does not begin"},
		{chatPath, `{"a":` + strings.Repeat("[", 500), "", 400, "nested"},
		{chatPath, `{"model":"chat","m\u006fdel":"summary"}`, "", 400, "more than once"},
		{chatPath, `{"model":"chat","stream":false,"Stream":true}`, "", 400, "more than once"},
		{chatPath, `{"model":"chat","stream":"yes"}`, "", 400, "true or false"},
		{chatPath, `{"model":7}`, "", 400, "a string"},
		{chatPath, `{}`, "", 400, "chat, summary"},
		{chatPath, `{"model":"caht"}`, "", 404, `did you mean \"chat\"?); the models are chat, summary`},
		{chatPath, `{"model":"chat@bach"}`, "", 400, `did you mean \"batch\"`},
		{chatPath, plain, "X-Drayman-Class: bach", 400, `did you mean \"batch\"`},
		{chatPath, plain, "X-Drayman-Deadline: soon", 400, "X-Drayman-Deadline"},
		{chatPath, plain, "X-Drayman-Deadline: -1s", 400, "above zero"},
		{chatPath, huge, "", 413, "max_body"},
		{chatPath, zipped(huge), "Content-Encoding: gzip", 413, "max_body"},
		{chatPath, plain, "Content-Encoding: gzip", 400, "gzip"},
		{chatPath, plain, "Content-Encoding: br", 415, "use gzip"},
		{chatPath, "", "", 405, "takes POST"},
		{"/chat/completions", plain, "", 404, `did you mean \"/v1/chat/completions\"`},
		{"/api/tags", "", "", 404, `"code":"unknown_route"`},
		{"/v1/messages", `{"model":"x"}`, "", 404, `"type":"not_found_error"`},
		{"/v1/audio/transcriptions", "RIFF", "", 400, "multipart"},
		{"/v1/audio/transcriptions", "--b\r\n\r\nabc", form, 400, "closing boundary"},
	} {
		r.expect(r.do(c.path, c.body, c.header), c.status, c.says)
	}
	if len(r.Asks) > 0 {
		t.Errorf("%+v was queued", <-r.Asks)
	}
}

func TestBodyPassesWholeAndCredentialsDoNot(t *testing.T) {
	r := newRig(t, echo)
	const body = `{ "tools":[{"model":"x", "n":1.50}], "model":"%s" ,"z":"\u00e9"}`
	for path, rt := range inferenceRoutes {
		a := r.do(path, "\ufeff"+fmt.Sprintf(body, "claude-4@batch"), "Authorization: Bearer secret", "X-Api-Key: secret", "Cookie: secret")
		saw := a.header.Get("X-Saw")
		if a.body != fmt.Sprintf(body, "chat") || strings.Contains(saw, "secret") || !strings.HasPrefix(saw, string(rt.Route)+" ") {
			t.Errorf("%s: the worker saw %s\n%s", path, saw, a.body)
		}
		if a.header.Get(etaHeader) != "1500" || !strings.HasPrefix(a.header.Get("Server-Timing"), "queue;dur=2, load;dur=1000, run;dur=") {
			t.Errorf("%s: headers %v", path, a.header)
		}
	}
	r = newRig(t, echo)
	r.Turn.Launch.Name = "theirs"
	delete(r.cfg.Models, "summary")
	r.expect(r.do(chatPath, zipped(`{}`), "Content-Encoding: gzip"), 200, `{"model":"theirs"}`)
}

func TestClassAndDeadline(t *testing.T) {
	r := newRig(t, echo)
	r.cfg.Keys = map[string]config.Key{"free": {Name: "free", Secret: "free"}, "agents": {Name: "agents", Secret: "agents", Class: config.Batch}}
	for _, c := range []struct{ key, header, body, want string }{
		{"free", "", plain, "interactive"},
		{"free", "", `{"model":"summary"}`, "background"},
		{"free", "", `{"model":"summary","service_tier":"flex"}`, "batch"},
		{"free", "", `{"model":"summary@interactive","service_tier":"flex"}`, "interactive"},
		{"free", "Background", `{"model":"chat@batch"}`, "background"},
		{"agents", "", plain, "batch"},
		{"agents", "interactive", plain, "batch"},
		{"agents", "", `{"model":"summary"}`, "background"},
	} {
		r.expect(r.do(chatPath, c.body, "X-Api-Key: "+c.key, "X-Drayman-Class: "+c.header, "X-Drayman-Deadline: 2.5"), 200)
		if ask := soon(t, r.Asks); ask.Class != c.want || ask.Key != c.key || ask.Deadline != 2500*time.Millisecond {
			t.Errorf("%+v asked %+v", c, ask)
		}
	}
}

func TestAskDescribesTheConversation(t *testing.T) {
	r := newRig(t, echo)
	first := `{"content":"` + strings.Repeat("word ", 2000) + `"}`
	r.do(chatPath, `{"model":"chat","max_tokens":9,"messages":[`+first+`]}`)
	r.do(chatPath, `{"model":"chat","messages":[ `+first+`, {"url":"data:image/png;base64,`+strings.Repeat("QUJD", 50_000)+`"}]}`)
	r.do(chatPath, `{"model":"chat","system":"other","messages":[`+first+`]}`)
	one, two, other := soon(t, r.Asks), soon(t, r.Asks), soon(t, r.Asks)
	if len(two.Conversation) != 2 || !slices.Equal(one.Conversation, two.Conversation[:1]) || slices.Equal(one.Conversation, other.Conversation) {
		t.Errorf("hashes %v, %v, %v", one.Conversation, two.Conversation, other.Conversation)
	}
	if one.MaxTokens != 9 || one.PromptTokens/100 != 25 || two.PromptTokens/100 != 30 {
		t.Errorf("asked %+v, then %+v", one, two)
	}
}

func TestHostAndOrigin(t *testing.T) {
	r := newRig(t, echo)
	r.cfg.AllowedHosts, r.cfg.AllowedOrigins = []string{"*.example.org"}, []string{"https://app.example"}
	r.expect(r.do(chatPath, plain, "Origin: https://foreign.example"), 403, "allowed_origins")
	r.expect(r.do(chatPath, plain, "Origin: null"), 403, "allowed_origins")
	for _, host := range []string{"foreign.example", "notexample.org", "localhost.foreign.example", "192.0.2.1"} {
		r.expect(r.do(chatPath, plain, "Host: "+host), 403, "allowed_hosts")
	}
	for _, header := range []string{"Host: LocalHost:1", "Host: [::1]:8090", "Host: a.example.org:443", "Origin: " + r.url} {
		r.expect(r.do(chatPath, plain, header), 200)
	}
	preflight := r.request(chatPath, "", "Origin: https://app.example", "Access-Control-Request-Method: POST", "Access-Control-Request-Headers: authorization")
	preflight.Method = http.MethodOptions
	w := httptest.NewRecorder()
	r.handler.ServeHTTP(w, preflight)
	if w.Code != 204 || w.Header().Get("Access-Control-Allow-Origin") != "https://app.example" || w.Header().Get("Access-Control-Allow-Headers") != "authorization" {
		t.Errorf("preflight: %d %v", w.Code, w.Header())
	}
	r = newRig(t, echo)
	r.cfg.Listen = ":8090"
	r.expect(r.do(chatPath, plain, "Host: 192.0.2.1:8090"), 200)
	r.expect(r.do(chatPath, plain, "Host: "+machineNames()[0]), 200)
	r.expect(r.do(chatPath, plain, "Host: foreign.example"), 403)
}

func TestKeysAndNetworks(t *testing.T) {
	r := newRig(t, echo)
	r.cfg.TrustedNetworks = []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}
	keys := map[string]config.Key{"user": {Name: "user", Secret: "u"}, "root": {Name: "root", Secret: "r", Admin: true}}
	const local, trusted, far, admin = "127.0.0.1:1", "[::ffff:192.0.2.7]:1", "198.51.100.1:1", "/drayman/v1/ps"
	for _, c := range []struct {
		keys               map[string]config.Key
		from, path, header string
		want               int
	}{
		{nil, local, admin, "", 200},
		{nil, trusted, modelsPath, "", 200},
		{nil, far, modelsPath, "", 403},
		{keys, far, healthPath, "", 200},
		{keys, local, modelsPath, "", 401},
		{keys, local, modelsPath, "Authorization: Bearer wrong", 401},
		{keys, far, modelsPath, "Authorization: bearer u", 200},
		{keys, far, modelsPath, "X-Api-Key: u", 200},
		{keys, trusted, modelsPath, "Authorization: Bearer made-up", 200},
		{keys, trusted, admin, "", 401},
		{keys, local, admin, "X-Api-Key: u", 403},
		{keys, far, admin, "X-Api-Key: r", 200},
	} {
		r.cfg.Keys = c.keys
		req, w := r.request(c.path, "", c.header), httptest.NewRecorder()
		req.RemoteAddr = c.from
		if r.handler.ServeHTTP(w, req); w.Code != c.want {
			t.Errorf("%+v: %d %s", c, w.Code, w.Body)
		}
	}
}

func TestBodyThatStopsOrOverflows(t *testing.T) {
	r := newRig(t, echo)
	r.handler.stallTimeout = 200 * time.Millisecond
	for rest, want := range map[string]string{
		"Content-Length: 10\r\n\r\n{":         "408",
		"Content-Length: 99999999999\r\n\r\n": "413",
		"Transfer-Encoding: chunked\r\n\r\n100001\r\n" + strings.Repeat(" ", 1<<20+1) + "\r\n0\r\n\r\n": "413",
	} {
		conn, err := net.Dial("tcp", strings.TrimPrefix(r.url, "http://"))
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: localhost\r\n%s", chatPath, rest)
		if line, err := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(line, want) {
			t.Errorf("%.30q: %q, %v", rest, line, err)
		}
		conn.Close()
	}
}

func TestRefusalsAdviseOnRetries(t *testing.T) {
	for _, c := range []struct {
		why               reason.Error
		status            int
		after, again, eta string
	}{
		{reason.Error{Code: reason.QueueFull, RetryAfter: 2100 * time.Millisecond}, 429, "3", "", ""},
		{reason.Error{Code: reason.DeadlineTooSoon, ETA: 4 * time.Second}, 429, "1", "false", "4000"},
		{reason.Error{Code: reason.BackingOff}, 503, "1", "", ""},
		{reason.Error{Code: reason.NeverFits}, 503, "", "false", ""},
	} {
		r := newRig(t, echo)
		r.Refusal = &c.why
		a := r.do(chatPath, streamed)
		r.expect(a, c.status, string(c.why.Code))
		if h := a.header; h.Get("Retry-After") != c.after || h.Get("X-Should-Retry") != c.again || h.Get(etaHeader) != c.eta {
			t.Errorf("%s: %v", c.why.Code, h)
		}
	}
}
