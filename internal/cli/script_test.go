package cli

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/tidwall/gjson"

	"drayman/internal/engine/worker"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/model/hub/hubtest"
	"drayman/internal/test/testkit/scripted"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"drayman": func() {
			worker.MaybeGuard()
			os.Exit(Main(os.Args[1:], os.Stdout, os.Stderr))
		},
		"scripted": func() { scripted.Main(os.Args[1:]) },
	})
}

// fakeEngine answers what drayman asks of a llama-server before it runs one.
const fakeEngine = `#!/bin/sh
case "$1" in
--version) echo 'version: 9000 (abc1234)';;
--verbose) echo 'system_info: n_threads = 2 | CPU : AVX = 1 | AVX2 = 1 | DOTPROD = 1 |';;
esac
`

// TestScripts runs testdata/*.txtar. Each finds a model at $MODEL, a stand-in for llama-server in $ENGINE, and a hub.
func TestScripts(t *testing.T) {
	model, engine := gguftest.Chat(t), t.TempDir()
	weights, err := os.ReadFile(model)
	if err = errors.Join(err, os.WriteFile(filepath.Join(engine, "llama-server"), []byte(fakeEngine), 0o700)); err != nil {
		t.Fatal(err)
	}
	hub := hubtest.New(t)
	files := hubtest.Files{"tiny-Q8_0.gguf": string(weights)}
	commit := hub.Commit("org/tiny-GGUF", files)
	hub.Commit("org/gated", files)
	hub.Gate("org/gated", "hf_token")

	testscript.Run(t, testscript.Params{
		Dir: "testdata", RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			// Only drayman and scripted are on PATH, whatever this machine has installed.
			own, _, _ := strings.Cut(env.Getenv("PATH"), ":")
			env.Vars = append(env.Vars, "PATH="+own, "HOME="+filepath.Join(env.WorkDir, "home"), "GORACE=atexit_sleep_ms=0", "CUDA_VISIBLE_DEVICES=",
				"MODEL="+model, "ENGINE="+engine, "COMMIT="+commit, "HF_ENDPOINT="+hub.URL, "MODELSCOPE_ENDPOINT="+hub.URL, "DRAYMAN_GITHUB_API="+hub.URL)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "json": jsonHas, "await": await},
	})
}

// exits STATUS COMMAND... requires an exit status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	status, err := 0, ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d, want %s", status, args[0])
	}
}

// json QUERY VALUE [VARIABLE] requires that the output is JSON with a match of VALUE at QUERY, and can keep it.
func jsonHas(ts *testscript.TestScript, _ bool, args []string) {
	out := ts.ReadFile("stdout")
	got := gjson.Get(out, args[0]+"|@ugly").String()
	if !gjson.Valid(out) || got != args[1] && !regexp.MustCompile("^("+args[1]+")$").MatchString(got) {
		ts.Fatalf("%s is %q, want %s", args[0], got, args[1])
	}
	if len(args) > 2 {
		ts.Setenv(args[2], got)
	}
}

// await PATTERN COMMAND... repeats a command until its output matches.
func await(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile(args[0])
	for began := time.Now(); time.Since(began) < 30*time.Second; time.Sleep(50 * time.Millisecond) {
		if ts.Exec(args[1], args[2:]...) == nil && pattern.MatchString(ts.ReadFile("stdout")+ts.ReadFile("stderr")) {
			return
		}
	}
	ts.Fatalf("the output never matched")
}
