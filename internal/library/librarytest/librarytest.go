// Package librarytest gives tests real models.
package librarytest

import (
	"errors"
	"testing"

	"drayman/internal/hub"
	"drayman/internal/library"
	"drayman/internal/testkit"
)

// Real returns the model of source, which it pulls into testkit.DataDir unless it is there. It skips
// the test if the hub cannot be reached or will not give the model; any other failure is the test's.
func Real(t testing.TB, source string) library.Model {
	t.Helper()
	m, err := library.New(testkit.DataDir(t), nil).Get(t.Context(), source)
	for _, excuse := range []error{hub.ErrUnreachable, hub.ErrNotFound, hub.ErrDenied, hub.ErrRateLimited} {
		if errors.Is(err, excuse) {
			t.Skipf("needs a real model: %v", err)
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return m
}
