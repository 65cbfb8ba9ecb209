package agent

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func prepare(t *testing.T, name string, o Options) Command {
	t.Helper()
	a, err := Named(name)
	if err != nil {
		t.Fatal(err)
	}
	command, err := a.Prepare(o)
	if err != nil {
		t.Fatal(err)
	}
	return command
}

// options has a home folder with some files, given as pairs of name and text.
func options(t *testing.T, files ...string) Options {
	home := t.TempDir()
	for pair := range slices.Chunk(files, 2) {
		path := filepath.Join(home, pair[0])
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(pair[1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return Options{URL: "http://127.0.0.1:1", Key: "our-key", Model: "coder@batch", Context: 70000, Dir: t.TempDir(), Environ: []string{"HOME=" + home}}
}

// written is the text of every file in the agent's folder.
func written(t *testing.T, dir string) (text string) {
	err := filepath.WalkDir(dir, func(path string, entry os.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		text += string(data)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestCredentialsAreWithheld(t *testing.T) {
	secret := strings.Fields(`ANTHROPIC_CUSTOM_HEADERS AWS_PROFILE AWS_SECRET_ACCESS_KEY CLAUDE_CODE_OAUTH_TOKEN CLAUDE_CODE_USE_BEDROCK CODEX_API_KEY
		GITHUB_TOKEN GOOGLE_APPLICATION_CREDENTIALS HF_TOKEN OPENAI_API_KEY OPENAI_BASE_URL groq_api_key`)
	ordinary := strings.Fields("PATH SSH_AUTH_SOCK GIT_CONFIG_KEY_0 MAX_THINKING_TOKENS XKB_KEYMAP OPENCODE_SERVER_PASSWORD KEPT_TOKEN")
	for _, name := range Names() {
		o := options(t)
		o.Keep = []string{"KEPT_TOKEN"}
		for _, variable := range slices.Concat(secret, ordinary) {
			o.Environ = append(o.Environ, variable+"=theirs")
		}
		command := prepare(t, name, o)
		if !slices.Equal(command.Withheld, secret) {
			t.Errorf("%s: withheld %v, want %v", name, command.Withheld, secret)
		}
		for _, variable := range slices.Concat(secret, ordinary) {
			if got, want := slices.Contains(command.Env, variable+"=theirs"), slices.Contains(ordinary, variable); got != want {
				t.Errorf("%s: %s was passed on: %v, want %v", name, variable, got, want)
			}
		}
	}
}

func TestEachAgentIsToldEverythingButTheKeyIsOnlyInItsEnvironment(t *testing.T) {
	for _, name := range Names() {
		o := options(t)
		command := prepare(t, name, o)
		public := strings.Join(command.Args, " ") + written(t, o.Dir)
		if strings.Contains(public, o.Key) {
			t.Errorf("%s has the key in a file or an argument: %s", name, public)
		}
		for _, want := range []string{o.URL, o.Model, o.Key, "70000"} {
			if !strings.Contains(public+strings.Join(command.Env, " "), want) {
				t.Errorf("%s is not told %s", name, want)
			}
		}
	}
}

func TestTheUsersLimitsStillHold(t *testing.T) {
	for name, files := range map[string][]string{
		"claude": {".claude/settings.json", "\ufeff" + `{"permissions": {"deny": ["forbidden"]}, "env": {"ANTHROPIC_API_KEY": "theirs"}}`},
		"codex":  {".codex/rules/default.rules", "forbidden", ".codex/auth.json", "theirs"},
	} {
		o := options(t, files...)
		prepare(t, name, o)
		if text := written(t, o.Dir); !strings.Contains(text, "forbidden") || strings.Contains(text, "theirs") {
			t.Errorf("%s's folder has: %s", name, text)
		}
	}

	// Starting without rules that cannot be read would allow what the user has forbidden.
	_, err := agents[0].Prepare(options(t, ".claude/settings.json", `{"permissions": `))
	if err == nil || !strings.Contains(err.Error(), "settings.json") {
		t.Errorf("with damaged settings, got %v", err)
	}
}

func TestASecondRunKeepsWhatTheAgentSaved(t *testing.T) {
	o := options(t, ".claude/CLAUDE.md", "instructions")
	prepare(t, "claude", o)
	if err := os.WriteFile(filepath.Join(o.Dir, ".claude.json"), []byte("saved"), 0o600); err != nil {
		t.Fatal(err)
	}
	prepare(t, "claude", o)
	if text := written(t, o.Dir); !strings.Contains(text, "saved") || !strings.Contains(text, "instructions") {
		t.Errorf("the folder has: %s", text)
	}
}

func TestProxyIsBypassedOnlyForThisMachine(t *testing.T) {
	for _, c := range []struct{ url, before, want string }{
		{"http://127.0.0.1:1", "", "127.0.0.1"},
		{"http://localhost:1", ".corp", ".corp,localhost"},
		{"http://127.0.0.1:1", "*", "*"},
		{"https://box.example", ".corp", ".corp"},
	} {
		env := environment{"NO_PROXY": c.before}
		env.bypassProxy(c.url)
		if env["NO_PROXY"] != c.want {
			t.Errorf("%+v: got %q", c, env["NO_PROXY"])
		}
	}
}

func TestWhatTheUserTurnedOffInClaudeStaysOff(t *testing.T) {
	o := options(t, ".claude/settings.json", `{"hooks": {}, "disableAllHooks": true, "disabledMcpjsonServers": ["distrusted"]}`)
	prepare(t, "claude", o)
	if text := written(t, o.Dir); !strings.Contains(text, `"disableAllHooks": true`) || !strings.Contains(text, "distrusted") {
		t.Errorf("the folder has: %s", text)
	}
}
