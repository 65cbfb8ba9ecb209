package app

import (
	"log/slog"
	"net"
	"strings"
	"testing"

	"drayman/internal/config"
)

func TestAWideAddressStaysProtected(t *testing.T) {
	const wide = "0.0.0.0:8090" // never opened
	open := &config.Config{Listen: "127.0.0.1:8090"}
	s := &server{log: slog.New(slog.DiscardHandler)}
	current := &config.Config{Listen: wide, Keys: map[string]config.Key{"k": {Secret: "secret"}}}
	s.config.Store(current)
	s.reload(t.Context(), open, nil)
	if why := *s.configError.Load(); s.config.Load() != current || !strings.Contains(why, wide) {
		t.Errorf("a file without keys was taken up while the wide port is open: %q", why)
	}
	s.Listen = wide
	if _, err := s.withFlags(open); err == nil {
		t.Error("--listen opens a wide port without keys")
	}
}

func TestATakenPortNamesTheSetting(t *testing.T) {
	first := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer first.Close()
	if _, _, err := listenPublic(first.Addr().String()); err == nil || !strings.Contains(err.Error(), "--listen") {
		t.Errorf("got %v", err)
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}
