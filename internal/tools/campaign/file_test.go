package campaign

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func load(t *testing.T, dir, text string) (*File, error) {
	path := filepath.Join(dir, "c.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path)
}

const remote = "sources: hf:a/b\ntargets:\n  x:\n    url: https://hub.example\n    card: MetaX_c-500\n    framework: vllm\n"

func TestFileErrors(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "list.txt"), []byte("# mine\nhf:a/b # good\n\nhg:a/b\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for text, want := range map[string]string{
		"name: x":                                             "has no models",
		"source: hf:a/b":                                      `c.yaml:1:1: unknown key "source" in the campaign file (did you mean "sources"?)`,
		"sources: [org/repo]":                                 "write hf:org/repo",
		"sources: [{hf: a/b}]":                                "no space after the colon",
		"sources: [{search: hugginface}]":                     `did you mean "huggingface"`,
		"sources: [{search: hf, sort: download}]":             `did you mean "downloads"`,
		"sources: [{list: list.txt}]":                         "list.txt:4:",
		"sources: hf:a/b\npolicy: {min_age: 3}":               "c.yaml:2:19: min_age needs a unit",
		"sources: hf:a/b\npolicy: {backoff: 7h}":              "above max_backoff",
		"sources: hf:a/b\ntargets: {a: {}, b: {}}":            `same config as "a"`,
		"sources: hf:a/b\ntargets: {modelhub: {}}":            "needs `url`",
		"sources: hf:a/b\ntargets: {a: {card: x}}":            "in a local target",
		"sources: hf:a/b\ntargets: flet":                      "takes `fleet`",
		"sources: hf:a/b\ntargets: {fleet: {only: []}}":       "leave it out",
		"sources: hf:a/b\ntargets: {fleet: {card: x}}":        "in a fleet target",
		"sources: hf:a/b\ntargets: {fleet: {args: --port 1}}": "--port",
		"sources: hf:a/b\ntargets: {fleet: {}, b: {only: x}}": `same config as "fleet"`,
		"sources: hf:a/b\ntables: none.yaml":                  "none.yaml",
		remote + "    token: s3cret":                          "does not belong in this file",
		remote + "    token_env: s3cret-1":                    "name of an environment variable",
		remote + "    dtype: '-'":                             "unknown dtype",
		remote + "    command: run ${FIEL}":                   `did you mean "${FILE}"`,
		remote + "    refusals: {means: duplicate}":           "one or more of",
		strings.Replace(remote, "c-500", "c500", 1):           `did you mean "MetaX_c-500"`,
		strings.Replace(remote, "https", "http", 1):           "in the clear",
		strings.Replace(remote, "//", "//u:s3cret@", 1):       "without a password",
	} {
		if _, err := load(t, dir, text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%q: %v; want %q", text, err, want)
		}
	}
}

func TestSpellingsOfOneFileAreOneEdition(t *testing.T) {
	dir := t.TempDir()
	a, err := load(t, dir, remote+"policy: {max_size: 8GiB, max_age: 1d}")
	if err != nil {
		t.Fatal(err)
	}
	other := strings.NewReplacer("\n", " # note\r\n", "hf:a/b", "[https://huggingface.co/a/b]", "hub.example", "HUB.example/", "MetaX_c", "metax_C", "vllm", "vLLM").Replace(remote)
	b, err := load(t, dir, "\ufeff"+other+"    kind: ModelHub\n    dtype: auto\npolicy: {max_size: 8 GiB, max_age: 24h}")
	if err != nil || a.Edition != b.Edition {
		t.Errorf("%v\n%+v\n%+v", err, a, b)
	}
}

// A change of these would make every stored campaign submit everything again.
func TestIdentitiesAreStable(t *testing.T) {
	f, err := load(t, t.TempDir(), remote+"  here:\n")
	if err != nil {
		t.Fatal(err)
	}
	for n, want := range []string{"7987e2b960ace54f03935e9b7bc2fcc8", "0c6bf0d0600f70f0eb89013a7aaf37ed"} {
		if got := newIntent(f, f.Targets[n], Candidate{Source: *f.Sources[0].Model, Revision: "r"}, fromMillis(1)).ID; got != want {
			t.Errorf("%s: %s, want %s", f.Targets[n].Name, got, want)
		}
	}
}

func TestTheExampleLoadsWithItsCommentsTakenIn(t *testing.T) {
	data, err := os.ReadFile("../../../examples/campaign.yaml")
	if err != nil {
		t.Fatal(err)
	}
	f, err := load(t, t.TempDir(), strings.ReplaceAll(strings.Replace(string(data), "  # - list: models.txt\n", "", 1), "\n  # ", "\n  "))
	if err != nil || len(f.Targets) != 2 || len(f.Sources) != 6 {
		t.Fatalf("%v, %+v", err, f)
	}
}
