package config

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/goccy/go-yaml"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/text/encoding/unicode"

	"drayman/internal/core/launch"
	"drayman/internal/text/size"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func isolate(t testing.TB) {
	for name, value := range map[string]string{
		"HOME": "/home/u", "XDG_STATE_HOME": "", "XDG_DATA_HOME": "", "XDG_CONFIG_HOME": "", "DRAYMAN_DATA_DIR": "",
		"TEST_KEY": "hunter2\n", "TEST_EMPTY": "",
	} {
		t.Setenv(name, value)
	}
}

func parse(t *testing.T, text string) *Config {
	t.Helper()
	c, err := Parse("/etc/d/drayman.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func same(t *testing.T, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.IgnoreUnexported(Config{}), cmpopts.EquateComparable(netip.Prefix{})); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestEveryKey(t *testing.T) {
	isolate(t)
	model := func(m Model, slots int, stall time.Duration) Model {
		m.Dir, m.Ready, m.Replicas, m.LoadTimeout, m.Slots, m.StallTimeout = "/etc/d", "/health", 1, 5*time.Minute, slots, stall
		m.SlotsSet = slots > 1
		return m
	}
	c := parse(t, string(must(os.ReadFile("testdata/full.yaml"))))
	same(t, &Config{
		Fleet: Fleet{Lease: 15 * time.Second}, Operation: Operation{DrainLimit: 20 * time.Second},
		Jobs:      Jobs{MaxQueued: 10, Attempts: 2, ExpireAfter: time.Hour, Keep: 48 * time.Hour, MinFree: 1024},
		Responses: Responses{Keep: 24 * time.Hour, MaxSize: size.MiB},
		Edge: Edge{LoadableIsReady: true, FileRoots: []string{"/etc/d/inbox"}, Tasks: map[string]Task{"brief": {
			Like: "doc.summarize", Model: "chat", Class: "urgent", System: "s", Prompt: "p", AsyncOnly: new(false), ContextTokens: 100, MaxOutputTokens: 9,
		}}},
		Path: "/etc/d/drayman.yaml", Listen: "0.0.0.0:8090", StateDir: "/etc/d/state", DataDir: "/home/u/data",
		Memory: size.Pools{"ram": 8 * size.GiB, "gpu0": 24 * size.GiB}, MaxBody: 64 * size.MiB, MaxQueue: 1024, CheckpointLimit: 8 * size.GiB,
		KeepPromptCaches: 7 * 24 * time.Hour,
		TrustedNetworks:  []netip.Prefix{netip.MustParsePrefix("192.168.1.0/24"), netip.MustParsePrefix("::1/128")},
		AllowedHosts:     []string{"box.lan", "*.example.org"}, AllowedOrigins: []string{"https://chat.example.org"},
		Leases: map[string]Lease{"npu": {Exclusive: true}, "link": {Count: 2}},
		Keys:   map[string]Key{"agents": {Name: "agents", Secret: "hunter2", Class: Batch, Admin: true, MaxRunning: 2}},
		Classes: map[string]Class{
			Interactive: {96, 10 * time.Second, false}, Batch: {55, 0, true},
			Background: {20, 10 * time.Minute, true}, "urgent": {99, 2 * time.Minute, false},
		},
		Models: map[string]Model{
			"chat": model(Model{
				Name: "chat", Class: Interactive, Source: "hf:ORG/REPO:Q4_K_M", Engine: launch.LlamaCpp, Hot: true,
				Aliases: []string{"gpt-4o-mini", "claude-*"},
			}, 1, 5*time.Minute),
			"summary": model(Model{
				Name: "summary", Class: Batch, Source: "/etc/d/big.gguf", Engine: launch.LlamaCpp, Context: 8192, GPUs: []int{},
				Args: []string{"--flash-attn", "on", "-t", "2", "010", "1.10", "null", ""}, Leases: map[string]int{"npu": 1},
				UnloadAfter: 5 * time.Minute,
			}, 3, 5*time.Minute),
			"mine": model(Model{
				Name: "mine", Class: Interactive, Engine: launch.Generic, UnloadAfter: 5 * time.Minute,
				Cmd: []string{"/etc/d/bin/server", "--port", "${PORT}", "--name", "café au lait"}, Stop: []string{"docker", "stop", "mine"},
				Env: map[string]string{"X": "4", "Y": "true", "EMPTY": ""}, Memory: size.Pools{"ram": 600 * size.MiB},
				Leases: map[string]int{"link": 2},
			}, 2, 0),
			"remote": model(Model{
				Name: "remote", Class: Interactive, Engine: launch.LlamaCpp, URL: "http://127.0.0.1:8000", Token: "hunter2",
			}, 1, 5*time.Minute),
		},
	}, c)
	same(t, "/etc/d/drayman.yaml:15:5", c.At("models", "chat", "source"))
	same(t, "/etc/d/drayman.yaml:14:3", c.At("models", "chat", "memory"))
}

func TestOtherSpellings(t *testing.T) {
	isolate(t)
	text := string(must(os.ReadFile("testdata/full.yaml")))
	for name, other := range map[string]string{
		"BOM":      "\ufeff" + text,
		"CRLF":     strings.ReplaceAll(text, "\n", "\r\n"),
		"UTF-16LE": must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)),
		"UTF-16BE": must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(text)),
		"markers":  "%YAML 1.2\n---\n" + text + "...\n",
	} {
		t.Run(name, func(t *testing.T) { same(t, parse(t, text), parse(t, other)) })
	}
	const small = "models:\n  a:\n    source: a/b.gguf\n    gpus: [0, 1]\n    hot: true\n"
	same(t, parse(t, small), parse(t, string(must(yaml.YAMLToJSON([]byte(small))))))
	same(t, parse(t, small), parse(t, "{\n\t\"models\": {\n\t\t\"a\":{\"source\":\"a\\/b.gguf\",\"gpus\":[0,1],\n\t\t\"hot\":true}\n\t}\n}"))
}

func TestCommands(t *testing.T) {
	isolate(t)
	for text, want := range map[string][]string{
		`s -p ${PORT} "a \"b\" \n" 'c\' d\ e "" x#y`:   {"s", "-p", "${PORT}", `a "b" \n`, `c\`, "d e", "", "x#y"},
		"s \\\n      -p ${PORT}":                       {"s", "-p", "${PORT}"},
		">\n      s \\\n      -p ${SOCKET}\n":          {"s", "-p", "${SOCKET}"},
		`sh -c 'a | b ${PORT}' ~/m '~/m'`:              {"sh", "-c", "a | b ${PORT}", "/home/u/m", "~/m"},
		`[~/s, "${PORT}", ";"]`:                        {"/home/u/s", "${PORT}", ";"},
		"\n    - s\n    - ${PORT}\n    - --n\n    - 1": {"s", "${PORT}", "--n", "1"},
		"s\n    env:\n      P: ${PORT}":                {"s"},
	} {
		t.Run(text, func(t *testing.T) { same(t, want, parse(t, "models:\n  a:\n    cmd: "+text).Models["a"].Cmd) })
	}
}

func TestDefaults(t *testing.T) {
	isolate(t)
	c := must(Load(""))
	same(t, []string{"", "127.0.0.1:8090", "/home/u/.local/state/drayman", "/home/u/.local/share/drayman"},
		[]string{c.Path, c.Listen, c.StateDir, c.DataDir})
	t.Setenv("XDG_STATE_HOME", "/s")
	t.Setenv("XDG_DATA_HOME", "/x")
	t.Setenv("DRAYMAN_DATA_DIR", "/d")
	c = parse(t, "# nothing yet\nmodels:\n")
	same(t, []string{"/s/drayman", "/d"}, []string{c.StateDir, c.DataDir})
	for addr, ok := range map[string]bool{"[::1]:1": true, "localhost:0": true, ":80": false, "box:80": false, "127.0.0.1": false} {
		if err := c.CheckListen(addr); (err == nil) != ok {
			t.Errorf("CheckListen(%q) = %v", addr, err)
		}
	}
}

func TestFind(t *testing.T) {
	isolate(t)
	t.Setenv("HOME", t.TempDir())
	t.Chdir(t.TempDir())
	same(t, "", must(Find("")))
	if _, err := Find("missing.yaml"); err == nil {
		t.Error("a missing file was found")
	}
	user := filepath.Join(must(os.UserConfigDir()), "drayman", "drayman.yaml")
	same(t, nil, os.MkdirAll(filepath.Dir(user), 0o700))
	write(t, user, "")
	same(t, user, must(Find("")))
	write(t, "drayman.yaml", "")
	same(t, "drayman.yaml", must(Find("")))
	same(t, user, must(Find(user)))
}

func TestLoadDirsOverlooksOtherFaults(t *testing.T) {
	isolate(t)
	dir := t.TempDir()
	path := filepath.Join(dir, "drayman.yaml")
	for _, fault := range []string{"keys: {a: {env: TEST_EMPTY}}", "models: [", "models:\n\ta: 1", "modles: 1"} {
		write(t, path, fault+"\nstate_dir: s # here\n")
		state, data, err := LoadDirs(path)
		same(t, []any{filepath.Join(dir, "s"), "/home/u/.local/share/drayman", nil}, []any{state, data, err})
	}
}

func FuzzParse(f *testing.F) {
	isolate(f)
	f.Add(must(os.ReadFile("testdata/full.yaml")))
	f.Add([]byte("models: {a: &a {cmd: 'x \"${PORT}\"', <<: *a}, ? b : !!str c}"))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := Parse("f.yaml", data)
		if (c == nil) == (err == nil) || (err != nil && !strings.HasPrefix(err.Error(), "f.yaml:")) {
			t.Errorf("got %v and %v", c, err)
		}
	})
}

func TestCommandsThatServeNothingNeedNoKeys(t *testing.T) {
	path := filepath.Join(t.TempDir(), "drayman.yaml")
	if err := os.WriteFile(path, []byte("keys: {a: {env: DRAYMAN_TEST_UNSET, class: batch}}\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Load(path); err == nil {
		t.Error("Load took a key whose variable is not set")
	}
	if c, err := LoadWithoutSecrets(path); err != nil || c.Keys["a"].Class != Batch {
		t.Errorf("got %v and %v", c, err)
	}
}
