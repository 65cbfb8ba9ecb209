// Package librarytest gives tests real models.
package librarytest

import (
	"cmp"
	"errors"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"drayman/internal/model/hub"
	"drayman/internal/model/library"
	"drayman/internal/test/testkit"
)

// Real returns the model of source, which it pulls into testkit.DataDir unless it is there. It skips
// the test if the hub cannot be reached or will not give the model; any other failure is the test's.
func Real(t testing.TB, source string) library.Model {
	t.Helper()
	m, err := library.New(testkit.DataDir(t), nil).Get(t.Context(), source)
	for _, excuse := range []error{hub.ErrUnreachable, hub.ErrNotFound, hub.ErrDenied, hub.ErrRateLimited} {
		if errors.Is(err, excuse) && (errors.Is(err, hub.ErrRateLimited) || !hubHas(t, source)) {
			t.Skipf("needs a real model: %v", err)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// hubHas asks Hugging Face for the repository's weights without the hub client, so that a fault in that
// client is not taken for a missing model.
func hubHas(t testing.TB, source string) bool {
	repo, onHub := strings.CutPrefix(source, "hf:")
	if !onHub || os.Getenv("HF_HUB_OFFLINE") != "" {
		return false
	}
	repo, _, _ = strings.Cut(repo, ":")
	address := cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co") + "/" + repo + "/resolve/main/model.safetensors"
	req, err := http.NewRequestWithContext(t.Context(), http.MethodHead, address, nil)
	if err != nil {
		return false
	}
	resp, err := (&http.Client{Timeout: 10 * time.Second}).Do(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}
