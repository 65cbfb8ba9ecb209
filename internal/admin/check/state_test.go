package check

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"drayman/internal/config"
	"drayman/internal/core/reason"
)

func TestCheckAsksTheListenerWhenTheStateFolderIsGone(t *testing.T) {
	for _, c := range []struct {
		status reason.Code
		cert   string
		tells  bool
	}{{reason.StoreDown, "", true}, {reason.StoreDown, "cert.pem", true}, {reason.Draining, "", false}} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(http.StatusServiceUnavailable)
			fmt.Fprintf(w, `{"status":%q,"message":"asked at %s"}`, c.status, r.URL.Path)
		}))
		if c.cert == "" {
			server.Start()
		} else {
			server.StartTLS()
		}
		cfg, err := config.Parse("test.yaml", []byte("listen: "+server.Listener.Addr().String()))
		if err != nil {
			t.Fatal(err)
		}
		cfg.StateDir = filepath.Join(t.TempDir(), "gone")
		cfg.TLS.Cert = c.cert
		var report Report
		report.checkState(t.Context(), cfg)
		server.Close()
		if strings.Contains(fmt.Sprint(report.Problems), "asked at /readyz") != c.tells {
			t.Errorf("%+v: got %v", c, report.Problems)
		}
	}
}

func TestCheckAsksOnlyOnLoopback(t *testing.T) {
	for listen, want := range map[string]string{
		"[::1]:80": "[::1]:80", ":80": "127.0.0.1:80", "0.0.0.0:80": "127.0.0.1:80", "localhost:80": "127.0.0.1:80",
		"192.0.2.1:80": "", "example.com:80": "", "127.0.0.1:0": "",
	} {
		if got := onLoopback(listen); got != want {
			t.Errorf("%s is asked at %q, want %q", listen, got, want)
		}
	}
}
