package llamaswap

import (
	"testing"
	"time"

	"drayman/internal/core/launch"
)

const sleepers = `wakeRequestTimeout: 20
macros: {level: 2}
models:
  snap: &snap
    cmd: vllm serve m --port ${PORT}
    sleepMode: enable
    sleepEndpoints:
      - {endpoint: "/sleep?level=${level}", timeout: 15}
    wakeEndpoints:
      - {endpoint: /wake_up, method: post}
      - endpoint: /collective_rpc
        body: |
          {"method":
            "reload_weights"}
      - endpoint: reset_prefix_cache
  disabled: {<<: *snap, sleepMode: disable}
  broken: {<<: *snap, wakeEndpoints: [{endpoint: /wake_up}, {endpoint: /load, body: "not JSON"}]}
  wrapped:
    cmd: vllm-wrapper serve --vllm-url http://127.0.0.1:8000 --listen :${PORT} -- vllm serve m --port 8000
    cmdStop: vllm-wrapper sleep --vllm-url http://127.0.0.1:8000 --sleep-level 2 --stop-pid ${PID}
    proxy: http://127.0.0.1:${PORT}
  service:
    cmd: vllm-wrapper serve --vllm-url http://127.0.0.1:8001 --listen :${PORT} -- systemd-run vllm serve m --port 8001
    cmdStop: vllm-wrapper sleep --vllm-url http://127.0.0.1:8001
`

func TestSleepIsImported(t *testing.T) {
	cfg, _ := imported(t, sleepers, Options{})
	levelTwo := launch.Sleep{
		Steps: []launch.Step{launch.Post("/sleep?level=2", "")},
		Wake:  []launch.Step{launch.Post("/wake_up", ""), launch.Post("/collective_rpc", `{"method":"reload_weights"}`), launch.Post("/reset_prefix_cache", "")},
	}
	wrapped := cfg.Models["wrapped"]
	equal(t, "behind the wrapper", []any{wrapped.Sleep, wrapped.Cmd, wrapped.Address, len(wrapped.Stop)},
		[]any{levelTwo, []string{"vllm", "serve", "m", "--port", "8000"}, "http://127.0.0.1:8000", 0})
	levelTwo.Timeout = time.Minute
	equal(t, "llmsnap's", cfg.Models["snap"].Sleep, levelTwo)
	for _, name := range []string{"disabled", "broken", "service"} {
		equal(t, name, []any{cfg.Models[name].Name, cfg.Models[name].Sleep}, []any{name, launch.Sleep{}})
	}
}
