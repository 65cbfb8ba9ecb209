package hub_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"drayman/internal/model/hub"
	"drayman/internal/model/hub/hubtest"
)

func search(ctx context.Context, q hub.Query) (repos []string, err error) {
	for info, err := range hub.Search(ctx, q, nil) {
		if err != nil {
			return repos, err
		}
		repos = append(repos, info.Repo)
	}
	return repos, nil
}

func stocked(t *testing.T, n int) *hubtest.Hub {
	h := hubtest.New(t)
	for i := range n {
		repo := fmt.Sprintf("org/m%04d", i)
		h.Commit(repo, hubtest.Files{})
		h.Describe(repo, hubtest.About{Task: []string{"text-generation", "fill-mask"}[i%2], Downloads: i, Modified: time.Unix(1e9, 0)})
	}
	return h
}

// answering puts a handler in the hub's place.
func answering(t *testing.T, handle http.HandlerFunc) {
	hubtest.New(t)
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	t.Setenv("HF_ENDPOINT", server.URL)
}

func TestSearch(t *testing.T) {
	h := stocked(t, 120)
	h.Gate("org/m0118", "secret")
	for _, name := range []hub.Name{hub.HuggingFace, hub.ModelScope} {
		if all, err := search(t.Context(), hub.Query{Hub: name}); err != nil || len(slices.Compact(all)) != 120 {
			t.Errorf("%s: %d models, %v", name, len(all), err)
		}
		top, err := search(t.Context(), hub.Query{Hub: name, Task: "text-generation", Sort: "Downloads", Ungated: true, Limit: 2})
		if err != nil || !slices.Equal(top, []string{"org/m0116", "org/m0114"}) {
			t.Errorf("%s: %v, %v", name, top, err)
		}
		h.Describe("org/m0003", hubtest.About{Tags: []string{"rare"}})
		if got, err := search(t.Context(), hub.Query{Hub: name, Tags: []string{"rare"}}); err != nil || !slices.Equal(got, []string{"org/m0003"}) {
			t.Errorf("%s: %v, %v", name, got, err)
		}
		h.Traffic()
		for info := range hub.Search(t.Context(), hub.Query{Hub: name}, nil) {
			if info.Task != "text-generation" || info.Modified.Unix() != 1e9 || info.Source().String() != string(name)+":org/m0000" {
				t.Errorf("%+v", info)
			}
			break
		}
		if requests, _ := h.Traffic(); requests != 1 {
			t.Errorf("%s: %d requests for the first model", name, requests)
		}
	}
	for _, q := range []hub.Query{{}, {Hub: hub.ModelScope, Sort: "trending"}, {Hub: hub.ModelScope, Tags: []string{"x", "y"}}, {Hub: hub.HuggingFace, Limit: -1}} {
		if _, err := search(t.Context(), q); err == nil {
			t.Errorf("%+v was accepted", q)
		}
	}
}

func TestModelScopeStopsAtItsCap(t *testing.T) {
	hubtest.New(t)
	page := strings.TrimSuffix(strings.Repeat(`{"id":"a/b"},`, 50), ",")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"success":true,"data":{"total_count":9000,"models":[%s]}}`, page)
	}))
	defer server.Close()
	t.Setenv("MODELSCOPE_ENDPOINT", server.URL)
	if all, err := search(t.Context(), hub.Query{Hub: hub.ModelScope}); len(all) != 3000 || !errors.Is(err, hub.ErrCutShort) {
		t.Errorf("%d models, %v", len(all), err)
	}
}

func TestLinksNeverLeadToAnotherHost(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the other host was asked") }))
	defer other.Close()
	const text = "a&b=c #é"
	answering(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer secret" || r.FormValue("search") != text {
			t.Errorf("asked %s", r.URL)
		}
		if r.FormValue("cursor") == "" {
			w.Header().Set("Link", fmt.Sprintf(`<%s/api/models?search=%s&cursor=1>; rel="next"`, other.URL, url.QueryEscape(text)))
		}
		// Fields of unexpected types, and a name that is no repository's.
		fmt.Fprint(w, `[{"id":"a/b","tags":"x","gated":null,"safetensors":[],"downloads":"many","pipeline_tag":{}},{"id":"../x"}]`)
	})
	t.Setenv("HF_TOKEN", "secret")
	if all, err := search(t.Context(), hub.Query{Hub: hub.HuggingFace, Text: text}); err != nil || !slices.Equal(all, []string{"a/b", "a/b"}) {
		t.Errorf("%v, %v", all, err)
	}
}

func TestPagesInACircleEnd(t *testing.T) {
	var n atomic.Int64
	answering(t, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Link", fmt.Sprintf(`</api/models?cursor=%d>; rel="next"`, n.Add(1)%3))
		fmt.Fprint(w, `[{"id":"a/b"}]`)
	})
	if _, err := search(t.Context(), hub.Query{Hub: hub.HuggingFace, Limit: 100}); !errors.Is(err, hub.ErrCutShort) {
		t.Error(err)
	}
}

func TestSearchKeepsWithinTheRateLimit(t *testing.T) {
	h := stocked(t, 9)
	h.Limit(2, 900*time.Millisecond)
	if all, err := search(t.Context(), hub.Query{Hub: hub.HuggingFace}); err != nil || len(all) != 9 || h.Refused() != 0 {
		t.Errorf("%d models, %d refusals, %v", len(all), h.Refused(), err)
	}
}

func TestALongResetIsAwaitedUntilTheCallerLeaves(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var asked atomic.Int64
	answering(t, func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		time.AfterFunc(100*time.Millisecond, cancel)
		w.Header().Set("RateLimit", `"api";r=0;t=240`)
		w.WriteHeader(http.StatusTooManyRequests)
	})
	t.Setenv("HF_TOKEN", t.Name()) // a later test may get the same port
	if _, err := search(ctx, hub.Query{Hub: hub.HuggingFace}); !errors.Is(err, context.Canceled) || asked.Load() != 1 {
		t.Errorf("%v after %d requests", err, asked.Load())
	}
}

func TestDescribeAndRanges(t *testing.T) {
	h := hubtest.New(t)
	content := strings.Repeat("0123456789", 300_000)
	commit := h.Commit("org/m", hubtest.Files{"m.gguf": content})
	h.Describe("org/m", hubtest.About{Task: "text-generation"})
	for _, name := range []hub.Name{hub.HuggingFace, hub.ModelScope} {
		c, _ := hub.New(hub.Source{Hub: name, Repo: "org/m"})
		info, snap, err := c.Describe(t.Context())
		if err != nil || info.Commit != commit || info.Task != "text-generation" {
			t.Fatalf("%+v, %v", info, err)
		}
		if end, err := c.ReadAt(t.Context(), commit, snap.Files[0], 2_999_997, 10); err != nil || string(end) != "789" || h.Sent() != 3 {
			t.Errorf("%q, %v", end, err)
		}
		if all, err := io.ReadAll(c.Open(t.Context(), commit, snap.Files[0])); err != nil || string(all) != content || h.Sent() != 3_000_000 {
			t.Errorf("%d bytes, %v", len(all), err)
		}
	}
}

func TestAMirrorThatIgnoresRanges(t *testing.T) {
	answering(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "0123456789") })
	c, _ := hub.New(hub.Source{Hub: hub.HuggingFace, Repo: "org/m"})
	if part, err := c.ReadAt(t.Context(), "c", hub.File{Path: "f", Size: 10}, 4, 3); err != nil || string(part) != "456" {
		t.Errorf("%q, %v", part, err)
	}
	if _, err := c.ReadAt(t.Context(), "c", hub.File{Path: "f", Size: 20}, 8, 5); !errors.Is(err, hub.ErrUnreachable) {
		t.Errorf("a short reply gave %v", err)
	}
}
