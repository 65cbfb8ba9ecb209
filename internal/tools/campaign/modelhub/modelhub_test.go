package modelhub

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/goccy/go-yaml"

	"drayman/internal/model/hub"
	"drayman/internal/tools/campaign"
	"drayman/internal/tools/campaign/modelhub/modelhubtest"
)

var request = campaign.Request{Candidate: campaign.Candidate{Source: hub.Source{Hub: hub.ModelScope, Repo: "org/m"}}}

func connect(t *testing.T, handler http.Handler) *Target {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	t.Setenv(TokenVar, modelhubtest.Token)
	target, err := New(campaign.Settings{Name: "x", Card: "c", Framework: "vllm", GPUs: 2, Context: 4096, ModelHub: campaign.ModelHub{
		URL: server.URL, Strategy: "s", Refusals: append([]campaign.Refusal{{Status: campaign.Rejected, HTTP: 400, Code: 7}}, modelhubtest.Refusals...),
	}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return target
}

// canned answers every request alike, and counts them.
func canned(status int, body string, calls *atomic.Int64) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		w.Header().Set("Location", "/elsewhere")
		w.Header().Set("Retry-After", "90")
		w.WriteHeader(status)
		fmt.Fprint(w, strings.ReplaceAll(body, "ECHO", r.Header.Get("Xc-Token")))
	}
}

func TestReplies(t *testing.T) {
	for _, c := range []struct {
		status int
		body   string
		want   campaign.Status
	}{
		{200, `{"code":0,"data":{"id":9007199254740993}}`, campaign.Active},
		{200, `{"code":0,"message":"no free slot is left now","data":{"id":"9007199254740993"}}`, campaign.Active},
		{200, `{"code":0,"data":null}`, campaign.Unclear},
		{200, `{"data":{"id":5}}`, campaign.Unclear},
		{200, `{"code":0,"data":{"id":5}`, campaign.Unclear},
		{200, `{"code":50000,"message":"bad token ECHO"}`, campaign.Unclear},
		{200, `{"code":50001,"message":"NO FREE \u0053LOT"}`, campaign.CapacityDeferred},
		{400, `{"code":7}`, campaign.Rejected},
		{200, `{"code":7}`, campaign.Unclear},
		{200, `{"code":40100,"message":"ECHO"}`, campaign.Queued},
		{401, ``, campaign.Queued},
		{307, ``, campaign.Unclear},
		{429, `slow down`, campaign.Unclear},
		{502, `<pre>Xc-Token: ECHO</pre>`, campaign.Unclear},
	} {
		var calls atomic.Int64
		r := connect(t, canned(c.status, c.body, &calls)).Submit(t.Context(), request)
		if r.Status != c.want || calls.Load() != 1 || (r.Task == "9007199254740993") != (c.want == campaign.Active) ||
			r.RetryAfter != 90*time.Second || strings.Contains(fmt.Sprint(r), modelhubtest.Token) ||
			r.Raw != fmt.Sprintf("HTTP %d %s", c.status, strings.ReplaceAll(c.body, "ECHO", "[token]")) {
			t.Errorf("%d %s: %+v after %d calls, want %s", c.status, c.body, r, calls.Load(), c.want)
		}
	}
}

func TestNoReplyIsUnclear(t *testing.T) {
	silent := connect(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	silent.client.Timeout = 200 * time.Millisecond
	cut := connect(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	for _, target := range []*Target{silent, cut} {
		if r := target.Submit(t.Context(), request); r.Status != campaign.Unclear {
			t.Errorf("%+v", r)
		}
	}
}

func TestAListInDoubtIsAnError(t *testing.T) {
	for body, sound := range map[string]bool{
		`{"code":0,"data":{"total":0,"records":null}}`:                                            true,
		`{"code":0,"data":{"total":1,"records":[{"taskId":1,"modelId":"org/m2","gpuType":"c"}]}}`: true,
		`{"code":0,"data":{"total":2,"records":[{"taskId":1,"modelId":"org/m","gpuType":"c"}]}}`:  false,
		`{"code":0,"data":{"total":1,"records":[{"id":1}]}}`:                                      false,
		`{"code":0,"data":{"total":1,"list":[]}}`:                                                 false,
		`{"code":0,"data":null}`:                                                                  false,
		`{"code":50000}`:                                                                          false,
		`<html>`:                                                                                  false,
	} {
		if tasks, err := connect(t, canned(200, body, new(atomic.Int64))).Find(t.Context(), request); len(tasks) > 0 || (err == nil) != sound {
			t.Errorf("%s: %v, %v", body, tasks, err)
		}
	}
}

func TestFindAndFollow(t *testing.T) {
	service := modelhubtest.New()
	service.Free("c", 5)
	target := connect(t, service)
	var tasks []string
	for range 5 {
		tasks = slices.Insert(tasks, 0, target.Submit(t.Context(), request).Task)
	}
	if found, err := target.Find(t.Context(), request); err != nil || !slices.Equal(found, tasks) {
		t.Fatalf("%v, %v; want %v", found, err, tasks)
	}
	for _, c := range []struct {
		status string
		result int
		want   string
	}{
		{"waiting", 1, ""}, {"running", 1, ""}, {"success", 0, ""}, {"success", 1, "passed "},
		{"success", -1, "failed the validation failed: ValueError: [token]"}, {"failed", 1, "inconclusive the job broke: ValueError: [token]"},
	} {
		service.Change(func(t *modelhubtest.Task) {
			t.Status, t.Result, t.Log = c.status, c.result, "loading\nValueError: "+modelhubtest.Token+"\nbye"
		})
		got := ""
		v, err := target.Follow(t.Context(), request, tasks[0])
		if v != nil {
			got = fmt.Sprint(v.Status, " ", v.Cause)
		}
		if err != nil || got != c.want {
			t.Errorf("%+v: %q, %v", c, got, err)
		}
	}
	if _, err := target.Follow(t.Context(), request, "1"); !errors.Is(err, campaign.ErrNoTask) {
		t.Error(err)
	}
}

func TestConfigParams(t *testing.T) {
	target, r := connect(t, http.NotFoundHandler()), request
	target.ModelHub.Command, target.ModelHub.Params = []string{"serve", "/model/${FILE}", "-c", "${CONTEXT}", "-"}, map[string]string{"api": "chat", "top_p": "1"}
	if reply := target.Submit(t.Context(), r); reply.Status != campaign.Rejected {
		t.Errorf("without a file: %+v", reply)
	}
	r.File, r.Screening.Context = "a\"\nref_config: ${GPUS}.gguf", 512
	text, err := target.configParams(r)
	type side struct {
		GPUs   int `yaml:"gpu_num"`
		Values struct{ Command []string }
	}
	var got struct {
		API     string
		TopP    any  `yaml:"top_p"`
		Context int  `yaml:"max_model_len"`
		SUT     side `yaml:"sut_config"`
		Ref     side `yaml:"ref_config"`
	}
	if err = errors.Join(err, yaml.Unmarshal([]byte(text), &got)); err != nil || got.API != "chat" || got.TopP != uint64(1) || got.Context != 512 || got.SUT.GPUs != 2 ||
		!slices.Equal(got.SUT.Values.Command, []string{"serve", "/model/" + r.File, "-c", "512", "-"}) ||
		!strings.Contains(strings.Join(got.Ref.Values.Command, " "), "--port 80 --served-model-name llm --max-model-len 512 --dtype auto") {
		t.Errorf("%v\n%s", err, text)
	}
}

func TestTokens(t *testing.T) {
	file := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(file, []byte("\ufeffabc\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if token, err := readToken(campaign.ModelHub{TokenFile: file}); token != "abc" {
		t.Errorf("%q, %v", token, err)
	}
	t.Setenv(TokenVar, "s3cret\nX-More: 1")
	for _, m := range []campaign.ModelHub{{}, {TokenEnv: "s3cret"}, {TokenFile: file + "2"}} {
		if _, err := readToken(m); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%+v: %v", m, err)
		}
	}
}

func TestTheLockIsConfirmedOnceTheSubmissionHasBegun(t *testing.T) {
	begun, bodies := make(chan struct{}), make(chan []byte, 1)
	target := connect(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		close(begun)
		body, _ := io.ReadAll(r.Body)
		bodies <- body
	}))
	lost := request
	lost.Confirm = func() error {
		select {
		case <-begun:
		case <-time.After(10 * time.Second):
			t.Error("the lock was confirmed before the service had the headers")
		}
		return errors.New("the lock was lost")
	}
	if reply := target.Submit(t.Context(), lost); reply.Status != campaign.Unclear || !strings.Contains(reply.Reason, "the lock was lost") {
		t.Errorf("got %+v", reply)
	}
	if body := <-bodies; len(body) > 0 {
		t.Errorf("the service got %s", body)
	}
}
