package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestFleetSection(t *testing.T) {
	read := func(text string) (*Config, error) {
		path := filepath.Join(t.TempDir(), "drayman.yaml")
		if err := os.WriteFile(path, []byte("fleet: "+text), 0o600); err != nil {
			t.Fatal(err)
		}
		return Load(path)
	}
	for text, want := range map[string]Fleet{
		"{}":                                   {Lease: 15 * time.Second},
		"{node: GPU-1, lease: 1 m}":            {Node: "gpu-1", Lease: time.Minute},
		`{advertise: "HTTPS://Box.lan:8443/"}`: {Advertise: "box.lan:8443", Lease: 15 * time.Second},
		`{advertise: "2001:db8::5"}`:           {Advertise: "[2001:db8::5]", Lease: 15 * time.Second},
	} {
		if c, err := read(text); err != nil || !reflect.DeepEqual(c.Fleet, want) {
			t.Errorf("%s: got %+v, %v", text, c, err)
		}
	}
	for text, want := range map[string]string{
		"{node: a/b}": "a node's name", "{node: ..}": "a node's name", "{lease: 10ms}": "at least 500ms", "{lease: 15}": "needs a unit",
		"{advertise: 0.0.0.0}": "own addresses", "{advertise: box/v1}": "HOST:PORT", `{advertise: "box:99999"}`: "HOST:PORT", "{nod: a}": `"node"`,
	} {
		if _, err := read(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestNodeName(t *testing.T) {
	for listen, want := range map[string]string{"127.0.0.1:8090": "gpu-1", ":8090": "gpu-1", "0.0.0.0:8091": "gpu-1-8091"} {
		if got := (&Config{Listen: listen}).NodeName("GPU 1.example.org"); got != want {
			t.Errorf("%s: got %s, want %s", listen, got, want)
		}
	}
	name := func(dir string) string { return (&Config{Listen: "127.0.0.1:0", StateDir: dir}).NodeName("") }
	if a := name("/a"); a == name("/b") || a != name("/a") {
		t.Errorf("two state folders give %s and %s", a, name("/b"))
	}
}

func TestWithModels(t *testing.T) {
	own := defaults()
	own.Models["chat"] = Model{Name: "chat", Aliases: []string{"big", "*"}, Slots: 4}
	all := own.WithModels([]Model{{Name: "big"}, {Name: "chat", Aliases: []string{"gpt"}}, {Name: "far", Aliases: []string{"gpt", "far-*"}, Class: "theirs"}})
	for name, want := range map[string]string{"big": "chat", "gpt": "chat", "far": "far", "far-2@batch": "far", "other": "chat"} {
		if m, _, _ := all.Resolve(name); m.Name != want || (want == "chat" && m.Slots != 4) || (want == "far" && m.Class != Interactive) {
			t.Errorf("%s: got %+v, want %s", name, m, want)
		}
	}
	if len(own.Models) != 1 || len(own.Models["chat"].Aliases) != 2 {
		t.Errorf("the original was changed: %+v", own.Models)
	}
}
