package cli

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
)

const toComplete = `
state_dir: ./state
classes: {night: {priority: 1}}
keys: {a: {env: NOT_SET_ANYWHERE}}
models:
  chat: {source: x.gguf}
  coder: {source: x.gguf}
  "$(touch ran)": {source: x.gguf}
`

func inFolderToComplete(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("HOME", t.TempDir())
	for name, text := range map[string]string{"drayman.yaml": toComplete, "other.yaml": "models: {other: {source: x.gguf}}", "bad.yaml": "models: ["} {
		if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestCompletion(t *testing.T) {
	inFolderToComplete(t)
	const files, noFiles, folders = ":0", ":4", ":16"
	for line, want := range map[string]string{
		"load ":                          "chat coder " + noFiles,
		"load co":                        "coder " + noFiles,
		"unload chat ":                   "coder " + noFiles,
		"logs chat ":                     noFiles,
		"-f other.yaml load ":            "other " + noFiles,
		"load -f bad.yaml ":              noFiles,
		"load -f none.yaml ":             noFiles,
		"pull ":                          "chat coder " + files,
		"serve ":                         files,
		"ps ":                            noFiles,
		"ps -f ":                         files,
		"ps --state-dir ":                folders,
		"inspect --pid ":                 noFiles,
		"inspect c":                      "chat coder " + noFiles,
		"inspect --format j":             "json " + noFiles,
		"bench compare chat ":            "coder " + files,
		"bench run --class ":             "background batch interactive night " + noFiles,
		"bench run -f bad.yaml --class ": "background batch interactive " + noFiles,
		"engine install piper w":         "whisper.cpp " + noFiles,
		"jobs --status e":                "error expired " + noFiles,
		"jobs list --model ch":           "chat " + noFiles,
		"jobs wait ":                     noFiles,
	} {
		var out, errs bytes.Buffer
		status := Main(append([]string{"__completeNoDesc"}, strings.Split(line, " ")...), &out, &errs)
		// cobra writes one line for debugging, which the scripts drop.
		if got := strings.Join(strings.Fields(out.String()), " "); status != 0 || got != want || strings.Count(errs.String(), "\n") > 1 {
			t.Errorf("%q: status %d, offers %q, want %q\n%s", line, status, got, want, &errs)
		}
	}
	if _, err := os.Stat("state"); err == nil {
		t.Error("completing made the state folder")
	}
}

func TestCompletionAsksTheServer(t *testing.T) {
	inFolderToComplete(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"models": [{"name": "chat"}, {"name": "typed"}], "jobs": {}}`)
	}))
	defer server.Close()
	var out bytes.Buffer
	if Main([]string{"__complete", "load", "--server", server.URL, ""}, &out, io.Discard); out.String() != "chat\ncoder\ntyped\n:4\n" {
		t.Errorf("offers %q", &out)
	}
}

func TestChoicesAreThoseOfTheHelp(t *testing.T) {
	for _, choice := range choices {
		command, flag, _ := strings.Cut(choice.flag, " --")
		cmd, _, _ := (&env{}).root().Find(map[string][]string{"install": {"engine", "install"}, "run": {"bench", "run"}, "inspect": {"inspect"}, "serve": {"serve"}}[command])
		if f := cmd.Flag(flag); f == nil || !strings.Contains(f.Usage, strings.Fields(choice.words)[0]) {
			t.Errorf("%s is gone, or takes other values", choice.flag)
		}
	}
}

func TestCompletionInBash(t *testing.T) {
	const library = "/usr/share/bash-completion/bash_completion"
	if _, err := os.Stat(library); err != nil && os.Getenv("DRAYMAN_TEST_REQUIRE") != "1" {
		t.Skip("the package bash-completion is not installed")
	}
	inFolderToComplete(t)
	out, err := exec.Command("bash", "-c", `. "$0"; . <(drayman completion bash)
		COMP_WORDS=(drayman load '') COMP_CWORD=2 COMP_LINE='drayman load ' COMP_POINT=13
		__start_drayman 2>/dev/null; echo "${COMPREPLY[@]}"`, library).CombinedOutput()
	if _, ran := os.Stat("ran"); err != nil || string(out) != "chat coder\n" || ran == nil {
		t.Errorf("bash offers %q (%v); a name was run: %v", out, err, ran == nil)
	}
}
