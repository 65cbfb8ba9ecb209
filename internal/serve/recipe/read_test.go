package recipe

import (
	"database/sql"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"drayman/internal/store/pgtest"
)

const (
	oldRow = `- model: acme/Tiny-7B
  gpu: H100_SXM
  isl: 8000
  osl: 1000
  concurrency: 16
  config_path: examples/configs/database/acme/a.yaml
  num_gpus: 2
`
	newRow = `- model: acme/Tiny-7B
  arch: TinyForCausalLM
  gpu: H100_SXM
  isl: 1024
  osl: 1024
  concurrency: 4
  config_path: examples/configs/database/acme/b.yaml
  num_gpus: 1
  profile: latency
  validated_trtllm_version: 1.3.0rc1
  validated_trtllm_commit: 0123456789ABCDEF0123456789abcdef01234567
`
	index = oldRow + newRow
	own   = "recipe_version: 1\nengine: vllm\nmodel: acme/tiny\n"
)

func read(text string) ([]Recipe, error) {
	all, _, err := NewCatalog(nil).Read(Source{Path: "-", Stdin: strings.NewReader(text)})
	return all, err
}

func mustRead(t *testing.T, text string) []Recipe {
	t.Helper()
	all, err := read(text)
	if err != nil {
		t.Fatalf("%v\nin:\n%s", err, text)
	}
	return all
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestIndexInEverySpelling(t *testing.T) {
	want := mustRead(t, index)
	same(t, Recipe{
		Version: 1, ID: "tiny-7b-1xh100-sxm-1k-1k-c4-latency", Origin: Imported, Engine: TRTLLM, Model: "acme/Tiny-7B", Arch: "TinyForCausalLM",
		Hardware: "H100_SXM", GPUs: 1, Workload: Workload{1024, 1024, 4}, Profile: "latency", ConfigPath: "examples/configs/database/acme/b.yaml",
		EngineVersion: "1.3.0rc1", EngineCommit: "0123456789abcdef0123456789abcdef01234567",
	}, want[1])
	same(t, Workload{8000, 1000, 16}, want[0].Workload)
	flat := strings.Join(strings.Fields(index), " ")
	for name, text := range map[string]string{
		"flattened":            flat,
		"line breaks deleted":  strings.ReplaceAll(index, "\n", ""),
		"wrapped anew":         strings.NewReplacer(" isl:", "\nisl:", "config_path: ", "config_path:\n").Replace(flat),
		"copied from a page":   strings.ReplaceAll(flat, " ", "\u00a0"),
		"flattened, by tabs":   strings.ReplaceAll(index, "\n  ", "\t"),
		"in a Markdown fence":  "```yaml\n" + flat + "\n```\n",
		"saved on Windows":     "\ufeff" + strings.ReplaceAll(index, "\n", "\r\n"),
		"comments and quotes":  "# isl: 1 osl: 2\n---\n" + strings.ReplaceAll(oldRow, "8000", `"8000" # was gpu: x isl: 1`) + "\n" + newRow,
		"a flattened document": "--- " + flat + "\n\n",
	} {
		t.Run(name, func(t *testing.T) { same(t, want, mustRead(t, text)) })
	}
}

func TestBadFiles(t *testing.T) {
	edit := func(from, to string) string { return strings.Replace(index, from, to, 1) }
	flat := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	for _, c := range [][3]string{
		{" \n", "stdin:", "empty"},
		{"GGUF\x03\x00\x00\x00", "stdin:", "binary"},
		{strings.Repeat("#", maxFile+1), "stdin:", "too large"},
		{"<html>\n<p>404: Not: found\n</html>", "stdin:", "neither"},
		{`{"results": []}`, "stdin:1:2", "neither"},
		{"models:\n  a: {source: x}\n", "stdin:1:1", "neither"},
		{"[]", "stdin:1:1", "neither"},
		{`{"recipe_version": 1, "engine": "vl`, "stdin:1:", "truncated"},
		{oldRow + "- model: a/b\n  gpu: H100\n  is", "stdin:10:", "truncated"},
		{own + "args:", "stdin:4:", "truncated"},
		{oldRow + "- model: acme/b\n  gpu: H100\n", "stdin:8:3", "row 2 lacks isl, osl, concurrency, config_path, num_gpus (was the file truncated?)"},
		{edit("isl: 8000", "isl: many"), "stdin:3:8", `isl is "many"`},
		{flat(edit("isl: 8000", "isl: many")), "stdin:1:42", `isl is "many"`},
		{flat(edit("osl:", "ols:")), "stdin:1:47", `unknown key "ols" in row 1 (did you mean "osl"?)`},
		{edit("num_gpus: 2", "num_gpus: 0"), "stdin:7:13", "whole number"},
		{edit("num_gpus: 2", "num_gpus:"), "stdin:1:3", "row 1 lacks num_gpus"},
		{edit("isl: 8000", "isl: 1\n  isl: 2"), "stdin:4:3", "already set on line 3"},
		{edit("examples/", "../"), "stdin:6:16", "relative path"},
		{edit("examples/", "/"), "stdin:6:16", "relative path"},
		{edit("acme/Tiny-7B", "--help"), "stdin:1:10", "dash"},
		{edit("latency", "fast"), "stdin:16:12", "unknown profile"},
		{edit("  validated_trtllm_version: 1.3.0rc1\n", ""), "stdin:8:3", "both"},
		{index + oldRow, "stdin:19:3", "row 3 is a duplicate of tiny-7b-2xh100-sxm-8000-1000-c16, at line 1"},
		{"engine: vllm\nmodel: a\n", "stdin:1:1", "needs `recipe_version: 1`"},
		{"recipe_version: 2\nshape: new\n", "stdin:1:17", "upgrade drayman"},
		{"recipe_version: 1\nengine: vlm\nmodel: a\n", "stdin:2:9", `did you mean "vllm"`},
		{own + "args: --host 0.0.0.0\n", "stdin:4:7", "cannot have --host"},
		{own + "args: vllm serve x\n", "stdin:4:7", "must start with a flag"},
		{own + "args: [--a, \"\\e[2J\"]\n", "stdin:4:7", "control character"},
		{own + "env: {\"A;b\": 1}\n", "stdin:4:", "variable's name"},
		{own + "id: auto\n", "stdin:4:5", "choose another"},
		{own + "id: a/b\n", "stdin:4:5", "an id has"},
		{own + "isl: 8k\ncontext: 4k\n", "stdin:5:10", "cannot hold"},
		{own + "config: just words\n", "stdin:4:9", "not a config file"},
	} {
		all, err := read(c[0])
		if says(t, err, c[1], c[2]); len(all) > 0 {
			t.Errorf("got recipes from %q", c[0])
		}
	}
}

// A cut between two rows leaves a shorter index that is whole. Any other must not pass for something that it is not.
func TestEveryTruncation(t *testing.T) {
	text := oldRow + strings.ReplaceAll(oldRow, "16", "32")
	want := mustRead(t, text)
	for _, whole := range []string{text, strings.Join(strings.Fields(text), " ")} {
		for n := range len(whole) {
			if got, err := read(whole[:n]); err == nil {
				same(t, want[:len(got)], got)
			} else {
				says(t, err, "stdin:")
			}
		}
	}
}

func TestConfigFiles(t *testing.T) {
	root := t.TempDir()
	lookup := write(t, filepath.Join(root, databaseDir, indexName), index)
	const text = "trust_remote_code: true\nnew_option: {a: 1}\nmax_num_tokens: null\nmax_seq_len: 9020\n"
	config := write(t, filepath.Join(root, databaseDir, "acme/a.yaml"), text)
	c := NewCatalog(nil)
	for _, s := range []Source{{Path: root}, {Path: lookup}, {Path: filepath.Dir(lookup)}, {Path: write(t, filepath.Join(t.TempDir(), "pasted"), index), Root: root}} {
		all, _, err := c.Read(s)
		if err != nil {
			t.Fatal(err)
		}
		same(t, text, all[0].Config)
		says(t, all[0].Warnings(), "trust_remote_code is on", "max_seq_len is 9020")
		says(t, all[1].Warnings(), "acme/b.yaml is not at hand")
		same(t, 2, len(NewCatalog(all).Compare(mustRead(t, index)).Unchanged)) // the config is kept
	}
	for bad, want := range map[string]string{text[:len(text)-2]: "a.yaml:4:14: max_seq_len 902", text[:35]: "a.yaml:2:", "": "empty", "- a\n": "not a config file"} {
		write(t, config, bad)
		_, _, err := c.Read(Source{Path: root})
		says(t, err, want)
	}
	if err := os.Remove(config); err != nil {
		t.Fatal(err)
	} else if err := os.Symlink(write(t, filepath.Join(t.TempDir(), "other.yaml"), text), config); err != nil {
		t.Fatal(err)
	}
	_, _, err := c.Read(Source{Path: root})
	says(t, err, "a.yaml", "escapes")
}

func TestCuratedIndexAndNamesakes(t *testing.T) {
	all, notes, err := NewCatalog(nil).Read(Source{Path: "-", Stdin: strings.NewReader(`
- {model: acme/m, config_path: c/fast.yaml, scenario: Min Latency (MTP), gpu_compatibility: "B200, GB200"}
- {model: acme/m, config_path: c/prefill.yaml, disagg: true}
- {model: other/gpt-oss-120b, gpu: H200_SXM, isl: 1k, osl: 1k, concurrency: 4, num_gpus: 1, config_path: x.yaml}`)})
	if err != nil {
		t.Fatal(err)
	}
	says(t, notes, "row 2, prefill.yaml, is for disaggregated")
	same(t, []string{"m-fast", "other-gpt-oss-120b-1xh200-sxm-1k-1k-c4"}, distinct(all, func(r Recipe) string { return r.ID }))
	same(t, []bool{true, false}, []bool{all[0].RunsOn("gb200"), all[0].RunsOn("h200")})
}

func TestStoredRecipesComeBackThroughTheirFiles(t *testing.T) { pgtest.Each(t, storedRecipesComeBack) }

func storedRecipesComeBack(t *testing.T, db *sql.DB) {
	s := Store{db}
	tuned, err := s.Save(t.Context(), Recipe{
		Origin: Tuned, Engine: LlamaCpp, Model: "My: chat", Hardware: "Xeon(R), 2 cores", Slots: 2, Cards: []int{}, Args: []string{"-fa", "on", "-t", "2"},
		WeightsID: "w1-0a", HardwareID: "h1-0b", Notes: `it's "12%" <faster> é 🙂`, Evidence: json.RawMessage(`{"gain":1.5e-7,"runs":[-1,null,true,"2",{}],"by":"a\nb"}`),
	})
	if err != nil {
		t.Fatal(err)
	}
	mine := mustRead(t, own+"args: [--x, 'a: #b', '']\nenv: {A: 010}\nconfig: |\n  # why\n  a: 1\n\n  b: [no]\n")
	if err := s.SaveAll(t.Context(), mine); err != nil {
		t.Fatal(err)
	}
	stored, err := s.Stored(t.Context())
	if same(t, 2, len(stored)); err != nil {
		t.Fatal(err)
	}
	c := NewCatalog(stored)
	for _, r := range stored {
		view, _ := c.View(Files{StateDir: t.TempDir()}, r)
		asJSON, _ := json.MarshalIndent(view, "", "\t")
		asYAML, _ := r.YAML()
		for _, text := range []string{string(asJSON), asYAML} {
			back := mustRead(t, text)[0]
			same(t, r.content(), back.content())
			same(t, r.Origin, back.Origin)
		}
	}
	text, _ := tuned.YAML()
	_, err = read(strings.Replace(text, "slots: 2", "slots: 3", 1))
	says(t, err, "stdin:3:9", "was edited")

	before, _ := s.Stamp(t.Context())
	says(t, s.Remove(t.Context(), []string{tuned.ID, "nothing\x00"}), "nothing was removed")
	if err := s.Remove(t.Context(), []string{tuned.ID}); err != nil {
		t.Error(err)
	}
	if after, err := s.Stamp(t.Context()); err != nil || after == before || before.count != 2 {
		t.Errorf("the stamp went from %v to %v: %v", before, after, err)
	}
}

func TestAuto(t *testing.T) {
	made := func(id string, origin Origin, day int, weights, hardware string) Recipe {
		return Recipe{ID: id, Origin: origin, Engine: LlamaCpp, WeightsID: weights, HardwareID: hardware, Saved: time.Date(2026, 1, day, 0, 0, 0, 0, time.UTC)}
	}
	all := []Recipe{
		made("validated", Validated, 9, "w", "h"), made("old", Tuned, 1, "w", "h"), made("new", Tuned, 2, "w", "h"),
		made("elsewhere", Tuned, 8, "w", "other"), made("another", Tuned, 8, "other", "h"), made("later", Validated, 10, "w", "h"),
	}
	pick := func(all []Recipe, weights string) string { r, _ := Auto(all, weights, "h"); return r.ID }
	same(t, []string{"new", "validated", "later", ""}, []string{pick(all, "w"), pick(all[:1], "w"), pick(all[3:], "w"), pick(all, "")})
}
