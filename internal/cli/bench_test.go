package cli

import (
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"drayman/internal/tools/bench/benchtest"
)

func TestBench(t *testing.T) {
	server := httptest.NewServer(&benchtest.Server{API: "vllm", Context: 4096, Decode: 5000})
	defer server.Close()
	dir := t.TempDir()
	for name, text := range map[string]string{
		"drayman.yaml": "models:\n  chat: {url: " + server.URL + ", slots: 2}\n",
		"high.json":    `{"gpu": {"prefill_128": 1e15}}`,
		"cut.json":     `{"protocol": "bench/sweep.py v1", "prefill": {`,
		"failed.json":  `{"status": "FAILED", "prefill": {}}`,
		"fast.json":    `{"status": "DONE", "prefill": {"128": {"median": 1e15}}}`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	const gated = "run --url URL/v1/ --card gpu --config x --best-known DIR/high.json --prefill 128 1k --conc 1 2 --high --reps 1 --out DIR/a.json"
	for _, c := range []struct {
		line   string
		status int
		want   string
	}{
		{"run --help", 0, "--prefill SIZES"},
		{"run", 2, "name a configured model"},
		{"run chat --prefill big", 2, "whole number"},
		{"run chat --conc 1 -2", 2, "whole number"},
		{"run chat --rate 1 --max-ttft 1ns", 2, "it takes a time"},
		{"run chat --tol NaN", 2, "--tol must be"},
		{"run chat --api vlm", 2, `did you mean "vllm"`},
		{"run chat --prefill-only --update-best", 2, "--prefill-only cannot"},
		{"run chat --out DIR/a.json --html DIR/a.json", 2, "would replace"},
		{"run --url URL --best-known DIR/cut.json --out DIR/a.json", 1, "cut.json:1:"},
		{"run --url URL --server URL", 2, "--server goes with"},
		{"run --url URL --best-known DIR/high.json --out DIR/a.json --html DIR/high.json", 2, "would replace"},
		{"run --url URL --trace DIR/cut.json --out DIR/cut.json", 1, "would replace"},
		{"show", 0, "No result is stored"},
		{gated, 3, "EARLY_EXIT at prefill_128"},
		{"run --resume --no-early-exit --out DIR/a.json", 0, "decode C2"},
		{"run --resume --out DIR/a.json", 0, "finished already"},
		{"show DIR/a.json --html DIR/a.html", 3, "although the status is DONE"},
		{"show scripted --json", 3, `"outcome": "no baseline"`},
		{"show DIR/cut.json", 1, "truncated"},
		{"show nothing", 1, "no file or stored result"},
		{"compare DIR/fast.json DIR/a.json", 3, "B is slower at prefill_128"},
		{"compare DIR/a.json DIR/fast.json", 0, "B is faster"},
		{"run --prefill 64 --reps 1 --osl 8 --update-best --out DIR/b.json -- chat", 0, "No baseline"},
		{"compare chat", 1, "no earlier result"},
		{"run --prefill 64 --reps 1 --osl 8 --tol 100% --out DIR/b.json chat", 0, "Passed every gate"},
		{"compare chat --tol 100% --json", 0, `"metric": "decode_C2"`},
		{"run --url URL --prefill 64 --prefill-only --out DIR/c.json --json --pid " + strconv.Itoa(os.Getpid()), 0, `"schema": "drayman.receipt/v1"`},
		{"compare DIR/fast.json DIR/failed.json", 3, "B's run failed"},
		{"run --url URL --prefill 64 --prefill-only --tol 1 --out DIR/c.json --best-known DIR/typo.json", 0, "There is no file"},
		{"run --url URL --card gpu --best-known DIR/high.json --prefill 128 --prefill-only --out DIR/c.json", 3, "with --accept"},
		{"run --url URL --card gpu --best-known DIR/high.json --prefill 128 --prefill-only --out DIR/c.json --accept", 0, "Accepted, although"},
		{"run --url URL --card gpu --prefill 128 --conc 1 --osl 4 --tol 1 --out DIR/c.json", 0, "against run"},
		{"run chat --rate 200 --requests 3 --osl 4 --max-ttft 1h --out DIR/c.json", 0, "GOODPUT"},
	} {
		var out strings.Builder
		args := strings.Fields("-f DIR/drayman.yaml --state-dir DIR/state bench " + c.line)
		for i, arg := range args {
			args[i] = strings.NewReplacer("DIR", dir, "URL", server.URL).Replace(arg)
		}
		if status := Main(args, &out, &out); status != c.status || !strings.Contains(out.String(), c.want) {
			t.Errorf("%s: exit status %d, want %d and %q:\n%s", c.line, status, c.status, c.want, &out)
		}
	}
	if page, _ := os.ReadFile(filepath.Join(dir, "a.html")); !strings.Contains(string(page), "<svg") {
		t.Error("the report has no chart")
	}
}
