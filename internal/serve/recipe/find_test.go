package recipe

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

const samples = "../../../../shared/samples/"

func same[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func says(t *testing.T, got any, parts ...string) {
	t.Helper()
	text, _ := got.(string)
	if err, ok := got.(error); ok {
		text = err.Error()
	} else if lines, ok := got.([]string); ok {
		text = strings.Join(lines, "\n")
	}
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

// The sample is read by the YAML library alone, so that the check does not rest on the importer.
func TestBuiltInEqualsTheSample(t *testing.T) {
	data, err := os.ReadFile(samples + "trtllm/" + databaseDir + "/" + indexName)
	if os.IsNotExist(err) {
		t.Skip("the sample is not at hand")
	} else if err != nil {
		t.Fatal(err)
	}
	type row struct {
		Model, GPU            string
		ISL, OSL, Concurrency int
		Path                  string `yaml:"config_path"`
		GPUs                  int    `yaml:"num_gpus"`
	}
	var want, got []row
	if err := yaml.UnmarshalWithOptions(data, &want, yaml.Strict()); err != nil {
		t.Fatal(err)
	}
	for _, r := range BuiltIn() {
		got = append(got, row{r.Model, r.Hardware, r.ISL, r.OSL, r.Concurrency, r.ConfigPath, r.GPUs})
	}
	byPath := func(a, b row) int { return strings.Compare(a.Path, b.Path) }
	same(t, slices.SortedFunc(slices.Values(want), byPath), slices.SortedFunc(slices.Values(got), byPath))

	for path, configs := range map[string]int{"lookup-flattened.txt": 0, "trtllm": 8} {
		c := NewCatalog(nil)
		read, _, err := c.Read(Source{Path: samples + path})
		change := c.Compare(read)
		if err != nil || len(change.Added) > 0 || len(change.Updated) != configs || len(change.Unchanged) != 168-configs {
			t.Errorf("%s: %d new, %d updated, %d unchanged, error %v", path, len(change.Added), len(change.Updated), len(change.Unchanged), err)
		}
		for _, r := range change.Updated {
			says(t, r.Warnings(), "trust_remote_code is on", "a benchmark's size")
		}
	}
}

func TestLabels(t *testing.T) {
	c := NewCatalog(nil)
	same(t, 168, len(c.All()))
	labelsOf := func(q Query) (out []string) {
		for _, r := range c.List(q) {
			out = append(out, c.Label(r))
		}
		return out
	}
	same(t, labels, labelsOf(Query{Model: "gpt-oss", GPU: "2xH200", Workload: Workload{OSL: 8192}}))
	same(t, []string{MinLatency, LowLatency, LowLatency, Balanced, HighThroughput, HighThroughput, MaxThroughput},
		labelsOf(Query{Model: "fp4", GPUs: 4, Workload: Workload{ISL: 8192}}))
	same(t, []string{LowLatency, Balanced, Balanced, HighThroughput, Balanced, Balanced},
		[]string{rankLabel(0, 1, 8), rankLabel(0, 1, 9), rankLabel(0, 1, 31), rankLabel(0, 1, 32), rankLabel(1, 4, 1), rankLabel(2, 4, 1)})
}

func TestFind(t *testing.T) {
	row := func(id, profile string) Recipe {
		return Recipe{ID: id, Origin: Imported, Engine: TRTLLM, Model: "org/twin", Hardware: "H100", GPUs: 1, Workload: Workload{1024, 1024, 8}, Profile: profile}
	}
	cut := row("cut", "")
	cut.Model, cut.Config = "org/cut", "max_seq_len: 1500\n"
	c := NewCatalog([]Recipe{
		row("quick", "latency"), row("bulk", "throughput"), cut,
		{ID: "mine", Origin: Tuned, Engine: LlamaCpp, Model: "chat", Hardware: "Xeon, 2 cores", Workload: Workload{512, 128, 2}},
	})
	const oss = "gpt-oss-120b"
	for _, tc := range []struct {
		q           Query
		id, differs string
	}{
		{Query{Model: oss, GPU: "h200", Workload: Workload{8192, 1024, 32}}, oss + "-1xh200-sxm-8k-1k-c32", ""},
		{Query{Model: "https://huggingface.co/OpenAI/GPT-OSS-120B/", GPU: "NVIDIA H200 141GB HBM3e", GPUs: 4}, oss + "-4xh200-sxm-1k-1k-c16", ""},
		{Query{Model: "gptoss 120b", GPU: "8 x b200-nvl", Label: MaxThroughput}, oss + "-8xb200-nvl-1k-1k-c64", ""},
		{Query{Model: oss, GPU: "h200sxm", Workload: Workload{1024, 1025, 17}}, oss + "-1xh200-sxm-1k-8k-c32", "osl concurrency"},
		{Query{Model: oss, GPU: "h200", GPUs: 3, Workload: Workload{1024, 1024, 500}}, oss + "-2xh200-sxm-1k-1k-c64", "gpus concurrency"},
		{Query{Model: oss, GPU: "h200", Workload: Workload{Concurrency: 64}, Label: MinLatency}, oss + "-1xh200-sxm-1k-1k-c64", "profile"},
		{Query{Model: "deepseek-r1-0528", GPU: "b200", Label: LowLatency}, "deepseek-r1-0528-8xb200-nvl-1k-1k-c8", ""},
		{Query{Model: "deepseek-r1", GPU: "h200"}, "deepseek-r1-0528-8xh200-sxm-1k-1k-c16", ""},
		{Query{Model: "deepseek fp4", Workload: Workload{Concurrency: 200}}, "deepseek-r1-0528-fp4-v2-4xb200-nvl-1k-1k-c256", "concurrency"},
		{Query{Model: "twin", GPU: "H100 SXM5", Workload: Workload{Concurrency: 8}, Label: MaxThroughput}, "bulk", ""},
		{Query{Model: "twin", Workload: Workload{Concurrency: 8}, Label: MinLatency}, "quick", ""},
		{Query{Model: "chat", GPU: "cpu"}, "mine", ""},
	} {
		match, err := c.Find(tc.q)
		var differs []string
		for _, d := range match.Differences {
			differs = append(differs, d[:strings.IndexByte(d, ':')])
		}
		if err != nil || match.Recipe.ID != tc.id || strings.Join(differs, " ") != tc.differs {
			t.Errorf("%+v: got %s, %q, %v; want %s, %q", tc.q, match.Recipe.ID, match.Differences, err, tc.id, tc.differs)
		}
	}
	for _, tc := range []struct {
		q               Query
		reason, nearest string
	}{
		{Query{Model: oss, GPU: "h200", Workload: Workload{8193, 1024, 8}}, "covers 8193 tokens in", oss + "-1xh200-sxm-8k-1k-c8"},
		{Query{Model: oss, GPU: "h200", Workload: Workload{2000, 8192, 4}}, "covers", oss + "-1xh200-sxm-1k-8k-c4"},
		{Query{Model: "cut", Workload: Workload{1024, 1024, 8}}, "covers", "cut"},
		{Query{Model: oss, GPU: "gb200"}, "only: B200_NVL, H200_SXM", oss + "-1xb200-nvl-1k-1k-c16"},
		{Query{Model: "fp4", GPU: "h20"}, "only: B200_NVL", "deepseek-r1-0528-fp4-v2-4xb200-nvl-1k-1k-c32"},
		{Query{Model: "deepseek-r1", GPU: "h200", GPUs: 4}, "at most 4 GPUs", "deepseek-r1-0528-8xh200-sxm-1k-1k-c16"},
		{Query{Model: "gpt-oss-20b"}, `did you mean "gpt-oss-120b"`, ""},
		{Query{Model: "deepseek-r1", GPU: "b200"}, "several models", ""},
		{Query{Model: oss}, "name one with --gpu", ""},
	} {
		_, err := c.Find(tc.q)
		none, ok := errors.AsType[*NoMatch](err)
		if !ok {
			t.Fatalf("%+v was matched", tc.q)
		}
		says(t, none.Reason, tc.reason)
		same(t, tc.nearest, append(none.Nearest, Recipe{})[0].ID)
	}
}

func TestFindCoversTheWorkloadWheneverItCan(t *testing.T) {
	c := NewCatalog(nil)
	rapid.Check(t, func(t *rapid.T) {
		some := rapid.SampledFrom(c.All()).Draw(t, "row")
		length := rapid.OneOf(rapid.IntRange(1020, 1030), rapid.IntRange(8190, 8195))
		q := Query{
			Model: some.Model, GPU: some.Hardware, GPUs: rapid.IntRange(0, 9).Draw(t, "gpus"),
			Workload: Workload{length.Draw(t, "isl"), length.Draw(t, "osl"), rapid.IntRange(1, 300).Draw(t, "concurrency")},
		}
		serves := func(r Recipe) bool {
			return r.Model == q.Model && r.Hardware == q.GPU && r.ISL >= q.ISL && r.OSL >= q.OSL && (q.GPUs == 0 || r.GPUs <= q.GPUs)
		}
		if match, err := c.Find(q); (err == nil) != slices.ContainsFunc(c.All(), serves) || err == nil && !serves(match.Recipe) {
			t.Fatalf("got %q, %v", match.Recipe.ID, err)
		}
	})
}

func TestParseCount(t *testing.T) {
	for text, want := range map[string]int{
		"8k": 8192, " 8 K": 8192, "8,192": 8192, "8_000": 8000, "1.5k": 1536, "1m": 1 << 20,
		"0": 0, "-1": 0, "1.5": 0, "1,5k": 0, "8kb": 0, "": 0, "1e3": 0, "99999999999999999999": 0,
	} {
		if got, err := ParseCount(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q: got %d, %v", text, got, err)
		}
	}
}
