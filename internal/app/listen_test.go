package app

import (
	"errors"
	"log/slog"
	"net"
	"strings"
	"testing"

	"drayman/internal/config"
)

func TestOnlyABackgroundServerLeavesTheUsualPort(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	cfg := &config.Config{Listen: taken.Addr().String()} // as if that were the default
	s := &server{log: slog.New(slog.DiscardHandler)}
	if _, _, err := s.listen(cfg); !errors.Is(err, errPortTaken) {
		t.Fatalf("a foreground server got %v", err)
	}
	s.Background = true
	listener, url, err := s.listen(cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	if !strings.HasPrefix(url, "http://127.0.0.1:") || strings.HasSuffix(url, cfg.Listen) {
		t.Errorf("it listens at %s", url)
	}
}
