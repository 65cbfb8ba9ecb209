package e2e

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"

	"drayman/internal/test/testkit"
)

// savedFile is a kind of file that people save or type.
type savedFile struct {
	text     string
	commands []string // that read FILE, and print a result
	shows    string   // in that result
	title    string   // that may stand above it
	others   [][]string
}

var savedFiles = map[string]savedFile{
	"configuration": {
		text:     "memory: {ram: 8GiB}\nmodels:\n  café:\n    cmd: sleep ${PORT}\n    memory: 3GiB\n    class: batch\n    unload_after: 5m\n",
		commands: []string{"simulate -f FILE steady:café,count=1 --json"}, shows: "8589934592", title: "# My models",
		others: [][]string{{"8GiB", "8g", "3GiB", "3 GiB"}, {"memory", "Memory", "ram", "RAM", "cmd", "CMD", "batch", "Batch", "unload_after", "unload-after"}},
	},
	"campaign": {
		text:     "name: c\nsources: [./absent.gguf]\npolicy:\n  max_size: 2GiB\ntargets:\n  here: {kind: local, context: 2048}\n",
		commands: []string{"campaign plan FILE --json"}, shows: "absent.gguf", title: "# Small models",
		others: [][]string{{"2GiB", "2g"}, {"max_size", "Max Size", "kind: local", "Kind: LOCAL", "sources", "Sources"}},
	},
	"llama-swap": {
		text:     "models:\n  one:\n    cmd: my-server --port ${PORT} --name café\n    ttl: 300\n",
		commands: []string{"import llama-swap FILE -o -"}, shows: "café", title: "# My models",
	},
	"trace": {
		text:     "TIMESTAMP,ContextTokens,GeneratedTokens\n2030-01-01 10:00:00,100,11\n2030-01-01 10:00:20,3000,11\n",
		commands: []string{"simulate FILE --model m,memory=1GiB --memory 8GiB --json"}, shows: "20000", title: "Requests of Monday",
		others: [][]string{{",", ";"}, {",", "\t"}, {"TIMESTAMP", "time", "ContextTokens", "Prompt tokens"}},
	},
	"journal": {
		text:     `{"intentId":"1","repoId":"org/a","targetGpu":"g","framework":"vllm","status":"duplicate","createdAt":"2026-10-01T00:00:00Z"}` + "\n",
		commands: []string{"campaign import FILE", "campaign report --csv -"}, shows: "org/a,duplicate", title: "Pasted from a page",
		others: [][]string{{"repoId", "REPOID", "duplicate", "Duplicate"}},
	},
	"lookup": {
		text:     "- model: acme/tiny\n  gpu: H100\n  isl: 1024\n  osl: 1024\n  concurrency: 4\n  config_path: a/b.yaml\n  num_gpus: 1\n",
		commands: []string{"recipe import FILE", "recipe list --origin imported"}, shows: "tiny-1xh100-1k-1k-c4", title: "Our recipes",
		others: [][]string{{"\n ", ""}, {"model", "Model", "isl: 1024", "ISL: 1k", "config_path", "config-path"}},
	},
	"sweep": {
		text: `{"card": "c", "protocol": "bench/sweep.py v1", "status": "PREFILL_ONLY_DONE",` + "\n" +
			`"prefill": {"8192": {"median": 500, "min": 490, "max": 510, "n": 3, "all": [490, 510, 500]}}}` + "\n",
		commands: []string{"bench show FILE"}, shows: "500", title: "$ cat sweep.json",
		others: [][]string{{"card", "Card", "protocol", "Protocol", "median", "Median"}},
	},
	"receipt": {
		text: `{"schema": "drayman.receipt/v1", "identity": {"state": "running"},` + "\n" +
			`"artifacts": [{"name": "café", "bytes": 1, "sha256": "` + strings.Repeat("ab", 32) + `"}]}` + "\n",
		commands: []string{"inspect --from FILE --json"}, shows: "café", title: "Receipt of chat",
		others: [][]string{{"schema", "Schema", "running", "Running", "ab", "AB"}},
	},
}

func (f savedFile) spellings() map[string]string {
	all := testkit.Respell(f.text)
	all["a title"], all["a Markdown fence"] = f.title+"\n\n"+f.text, "```text\n"+f.text+"```\n"
	for _, pairs := range f.others {
		all[fmt.Sprintf("%q", pairs)] = strings.NewReplacer(pairs...).Replace(f.text)
	}
	return all
}

// resultOf runs a file's commands on an empty state folder, and returns what the last one printed.
func (s *server) resultOf(f savedFile, text string) string {
	s.Helper()
	s.write("FILE", text)
	var out []byte
	state := s.TempDir()
	for _, line := range f.commands {
		var problems strings.Builder
		var err error
		cmd := s.command(append(strings.Fields(line), "--state-dir", state)...)
		cmd.Stderr = &problems
		out, err = cmd.Output()
		if err != nil {
			return fmt.Sprint(err, ": ", problems.String())
		}
	}
	return regexp.MustCompile(`FILE:\d+`).ReplaceAllString(string(out), "FILE")
}

func TestFilesInEverySpelling(t *testing.T) {
	if testing.Short() {
		t.Skip("runs a hundred commands, none of which shares anything between goroutines")
	}
	t.Parallel()
	for kind, f := range savedFiles {
		t.Run(kind, func(t *testing.T) {
			s := newServer(t)
			want := s.resultOf(f, f.text)
			s.contains(want, f.shows)
			for name, text := range f.spellings() {
				s.equal(name, s.resultOf(f, text), want)
			}
		})
	}
}

func TestBatchInEverySpelling(t *testing.T) {
	s := newServer(t)
	s.serve(s.models(script{}, nil, "a"), nil)
	for name, text := range testkit.Respell(batchLine("é", "") + batchLine(2, "")) {
		b := s.awaitBatch(s.batch(text), func(b *openai.Batch) bool { return b.CompletedAt+b.FailedAt > 0 })
		s.equal(name, b.RequestCounts.Completed, int64(2))
	}
}

func TestAmbiguousSpellingNamesItsCause(t *testing.T) {
	s := newServer(t)
	for _, c := range []struct{ kind, text, says string }{
		{"configuration", "My models\nmodels:\n  a: {url: 'http://127.0.0.1:9'}\n", "FILE:1:1: not valid YAML: this line is not `key: value` (if it is a title, put # before it)"},
		{"configuration", "max_body: 1g\nMax-Body: 2g\n", `"Max-Body" is also set on line 1`},
		{"configuration", "memory: 8\n", "8 needs a unit"},
		{"trace", "time,prompt_tokens,output_tokens\n1/2/2030 10:00,1,1\n1/3/2030 10:00,1,1\n", "the day or the month could come first"},
		{"journal", "[\n" + savedFiles["journal"].text + "]\n", "is one JSON list"},
	} {
		s.contains(s.resultOf(savedFiles[c.kind], c.text), c.says)
	}
}
