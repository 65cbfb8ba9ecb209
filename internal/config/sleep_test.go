package config_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"drayman/internal/config"
	"drayman/internal/core/launch"
	"drayman/internal/test/testkit/schemas"
	"drayman/internal/text/size"
)

func TestSleepTakesRequestsAndCommands(t *testing.T) {
	const text = `models:
  a:
    cmd: serve ${PORT}
    sleep:
      - 'post  /pause  {"mode": "a b"}'
      - toggle --pid ${PID}
      - [./release.sh]
    wake: POST /wake_up?tags=weights
    sleep_keeps_requests: true
    sleep_memory: {gpu0: 1GiB}
    sleep_timeout: 1m
  b: {source: b.gguf, sleep: never}
`
	c, err := config.Parse("/etc/d/drayman.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	want := launch.Sleep{
		Steps: []launch.Step{launch.Post("/pause", `{"mode": "a b"}`), {Command: []string{"toggle", "--pid", "${PID}"}}, {Command: []string{"/etc/d/release.sh"}}},
		Wake:  []launch.Step{launch.Post("/wake_up?tags=weights", "")}, KeepsRequests: true, Memory: size.Pools{"gpu0": size.GiB}, Timeout: time.Minute,
	}
	if diff := cmp.Diff(want, c.Models["a"].Sleep); diff != "" || !c.Models["b"].NeverSleeps {
		t.Errorf("b never sleeps: %v\n%s", c.Models["b"].NeverSleeps, diff)
	}
	if err := schemas.Config(t, []byte(text)); err != nil {
		t.Error(err)
	}
}

func TestMistakesInSleepAreNamed(t *testing.T) {
	const cmd = "cmd: 's ${PORT}', wake: POST /w, "
	for keys, want := range map[string]string{
		cmd + "hot: true":                        "wake needs a `sleep`",
		cmd + "sleep: never":                     "wake needs a `sleep`",
		cmd + "sleep: []":                        "lists no steps",
		cmd + "sleep: true":                      "not true",
		cmd + "sleep: 5m":                        "unload_after",
		cmd + "sleep: /sleep":                    "needs a method",
		cmd + "sleep: 'POST http://h/sleep'":     "needs a path on the worker",
		cmd + "sleep: POST /s level=1":           "takes only JSON",
		cmd + "sleep: POST /s%":                  "cannot be sent",
		cmd + "sleep: 'POST /s/${PID}'":          "no ${...} is filled in",
		cmd + "sleep: {path: /s}":                "put single quotes",
		cmd + "sleep: [docker, pause, mine]":     "whole step",
		cmd + "sleep: 'nap ${env.NOT_SET_HERE}'": "NOT_SET_HERE}, which is not set",
		"url: 'http://h', sleep: POST /s":        "needs a `wake`",

		"url: 'http://h', sleep: 'nap ${PID}', wake: POST /w":                    "has no ${PID}",
		"source: a.gguf, sleep: POST /s, wake: POST /w":                          "can only be never",
		"cmd: 'docker run ${PORT}', memory: 1GiB, sleep: POST /s, wake: POST /w": "add sleep_memory",
	} {
		if _, err := config.Parse("/etc/d/drayman.yaml", []byte("models: {a: {"+keys+"}}")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", keys, err, want)
		}
	}
}

func TestCommandsThatShareAnAddressNeverSleep(t *testing.T) {
	const text = `models:
  a: {cmd: a, address: "http://localhost:8080"}
  b: {cmd: b, address: "http://127.0.0.1:8080/v1"}
  otherPort: {cmd: c, address: "http://localhost:8081"}
  otherHost: {cmd: d, address: "http://box:8080"}
  noAddress: {cmd: "e ${PORT}"}
  norThis: {cmd: "f ${PORT}"}
`
	c, err := config.Parse("/etc/d/drayman.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	for name, m := range c.Models {
		if want := name == "a" || name == "b"; m.NeverSleeps != want {
			t.Errorf("%s never sleeps: %v", name, m.NeverSleeps)
		}
	}
	withSteps := strings.Replace(text, "cmd: a,", "cmd: a, sleep: POST /s, wake: POST /w,", 1)
	if _, err := config.Parse("/etc/d/drayman.yaml", []byte(withSteps)); err == nil || !strings.Contains(err.Error(), "a sleeper keeps its address") {
		t.Errorf("with steps: %v", err)
	}
}
