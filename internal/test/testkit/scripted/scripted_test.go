package scripted

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	patience = 30 * time.Second
	chat     = "/v1/chat/completions"
)

func serveScript(t *testing.T, s Script) string {
	server := httptest.NewServer(New(s))
	t.Cleanup(server.Close)
	return server.URL
}

func post(ctx context.Context, url, body string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	if strings.HasPrefix(body, "--b") {
		req.Header.Set("Content-Type", "multipart/form-data; boundary=b")
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return resp.Status + "\n" + string(text), err
}

func TestArgsRoundTrip(t *testing.T) {
	want := Script{Name: "a b", LoadDelay: time.Second, Hang: true, AllocMB: 3}
	if got, err := parse(want.Args(), io.Discard); got != want || err != nil || len(want.Args()) != 4 {
		t.Errorf("%v gives %+v, %v", want.Args(), got, err)
	}
}

func TestRoutes(t *testing.T) {
	url := serveScript(t, Script{Name: "a", Tokens: 2, Comments: true})
	for _, c := range [][3]string{
		{chat, `{}`, `"content":"` + Text("a", 2) + `"`},
		{chat, `{"stream":true}`, ": still here\n\ndata: {\"choices\":[{\"delta\":{\"content\":\"a-1 \""},
		{chat, `{"stream":true,"stream_options":{"include_usage":true}}`, "\"total_tokens\":3}}\n\ndata: [DONE]\n\n"},
		{chat, `{`, "400 Bad Request"},
		{"/v1/completions", `{"max_tokens":3}`, `"text":"a-0 a-1 a-2 "`},
		{"/v1/embeddings", `{"input":["x","y"]}`, `"index":1`},
		{"/rerank", `{"query":"cat","documents":["dog","a cat"]}`, `[{"index":1,"relevance_score":1}`},
		{"/v1/audio/speech", `{"input":"hi"}`, "RIFF\x00\xff\r\nhi"},
		{"/v1/audio/transcriptions", "--b\r\nContent-Disposition: form-data; name=file; filename=x\r\n\r\nabc\r\n--b--\r\n", "a heard 3 bytes"},
		{"/v1/images/generations", `{}`, `"b64_json":"iVBOR`},
		{"/other", `{}`, "404 Not Found"},
	} {
		if got, err := post(t.Context(), url+c[0], c[1]); err != nil || !strings.Contains(got, c[2]) {
			t.Errorf("%s %s: %q lacks %q (%v)", c[0], c[1], got, c[2], err)
		}
	}
}

func TestOnlyTheFirstRunIsSlowOrHangs(t *testing.T) {
	journal := filepath.Join(t.TempDir(), "journal")
	slow := Script{Name: "slow", Journal: journal, FirstLoadDelay: time.Hour}
	for _, want := range []string{"503", "200"} {
		if got, _ := post(t.Context(), serveScript(t, slow)+chat, `{}`); !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %s", got, want)
		}
	}

	stuck := Script{Name: "stuck", Journal: journal, HangFirstRun: true}
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = Await(journal, Begin, "stuck", 1, patience)
		cancel()
	}()
	if got, err := post(ctx, serveScript(t, stuck)+chat, `{"user":"u1"}`); err == nil {
		t.Errorf("a hanging worker answered %q", got)
	}
	events, err := Await(journal, Cancelled, "stuck", 1, patience)
	if err != nil {
		t.Fatal(err)
	}
	if begin := events.Of(Begin, "stuck")[0]; begin.User != "u1" || begin.Running != 1 {
		t.Errorf("got %+v", begin)
	}
	_, err = post(t.Context(), serveScript(t, stuck)+chat, `{}`)
	events, _ = ReadJournal(journal)
	if err != nil || len(events.Of(End, "stuck")) != 1 {
		t.Errorf("the second run: %v, %v", err, events)
	}
}

func TestDeaths(t *testing.T) {
	journal := filepath.Join(t.TempDir(), "journal")
	url := serveScript(t, Script{Name: "b", Journal: journal, OOMIfUp: "a", OOMAtRequest: true})
	if _, err := post(t.Context(), url+chat, `{}`); err != nil {
		t.Errorf("without the neighbour: %v", err)
	}
	neighbour := serveScript(t, Script{Name: "a", Journal: journal, DieAfter: 2})
	_, err := post(t.Context(), url+chat, `{}`)
	New(Script{Name: "c", Journal: journal, OOMIfUp: "a"})
	events, _ := ReadJournal(journal)
	if exits := events.Of(Exit, ""); err == nil || len(exits) != 2 || exits[1].Message != OOMMessage {
		t.Errorf("beside the neighbour: %v, %v", err, exits)
	}

	got, err := post(t.Context(), neighbour+chat, `{"stream":true}`)
	events, _ = ReadJournal(journal)
	if err == nil || strings.Count(got, "data: ") != 2 || events.Up("a") {
		t.Errorf("dying in a stream: %q, %v", got, err)
	}
}
