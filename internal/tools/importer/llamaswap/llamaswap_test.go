package llamaswap

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"drayman/internal/config"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/test/testkit/schemas"
	"drayman/internal/tools/importer"
)

func convert(t *testing.T, text string, o Options) (importer.Result, error) {
	t.Helper()
	dir := t.TempDir()
	o.Output = filepath.Join(dir, "drayman.yaml")
	if err := os.WriteFile(filepath.Join(dir, "config.yaml"), []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return Convert(filepath.Join(dir, "config.yaml"), o)
}

// imported returns what the server would make of the result, and the result's text.
func imported(t *testing.T, text string, o Options) (*config.Config, string) {
	t.Helper()
	result, err := convert(t, text, o)
	if err != nil {
		t.Fatal(err)
	}
	cfg, err := result.Check("drayman.yaml")
	if err != nil {
		t.Fatalf("%v\n%s", err, result.Text())
	}
	if err := schemas.Config(t, result.Text()); err != nil {
		t.Error(err)
	}
	return cfg, string(result.Text())
}

func equal(t *testing.T, what string, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s: -want +got:\n%s", what, diff)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in\n%s", part, text)
		}
	}
}

const everything = `healthCheckTimeout: 5
globalTTL: ${wait}
logLevel: warn
colour: blue
macros:
  wait: 300
  ctx: 4096
  temp: 0.70
  serve: >
    serve --port ${PORT} --ctx ${ctx} --id ${MODEL_ID}
apiKeys: ["sk-written-out", "${env.MY_KEY}"]
models:
  a: &a
    macros: {ctx: 8}
    cmd: |
      # ${absent}
      ${serve} \
        --dir ${env.MODELS}/a ${env.FLAGS} --pin ${env.OPAQUE} --api-key ${env.PLAIN}
        ~/x '{"a": "b c"}' "x\"y\n" a\ b '' a;b "it's"
    cmdStop: halt ${PID}
    env: [A=1=2, "B=${PORT}"]
    useModelName: org/real
    checkEndpoint: /up
    filters:
      stripParams: top_k, stream
      setParams: {temperature: "${temp}", note: "t=${temp}", kw.think: false}
      setParamsByID: {"${MODEL_ID}:high": {kw: {effort: high}}}
  b: {<<: *a, ttl: 0, aliases: [gpt], concurrencyLimit: 3, aliasses: [x]}
  fixed: {cmd: serve, proxy: "http://127.0.0.1:9", cmdStop: "kill ${PID}", checkEndpoint: none}
  lost: {cmd: serve}
peers:
  far: {proxy: "https://example.org/api", apiKey: "${env.MY_KEY}", models: [org/big, gpt]}
selectors:
  best: {strategy: pin, targets: ["a:high"]}
`

func TestEverything(t *testing.T) {
	dir := t.TempDir()
	for name, value := range map[string]string{"MODELS": dir, "FLAGS": "--x 1", "OPAQUE": "hush", "PLAIN": "1234", "MY_KEY": "hush"} {
		t.Setenv(name, value)
	}
	cfg, text := imported(t, everything, Options{})
	a, b, fixed := cfg.Models["a"], cfg.Models["b"], cfg.Models["fixed"]
	equal(t, "command", a.Cmd, []string{
		"serve", "--port", "${PORT}", "--ctx", "8", "--id", "a", "--dir", dir + "/a", "--x", "1", "--pin", "${env.OPAQUE}", "--api-key", "${env.PLAIN}",
		"~/x", `{"a": "b c"}`, `x"y\n`, "a b", "", "a;b", "it's",
	})
	equal(t, "a", []any{a.Stop, a.Env, a.UpstreamName, a.Ready, a.UnloadAfter, a.LoadTimeout, a.StallTimeout, a.Slots}, []any{
		[]string{"halt", "${PID}"}, map[string]string{"A": "1=2", "B": "${PORT}"}, "org/real", "/up", 5 * time.Minute, 15 * time.Second, time.Duration(0), 10,
	})
	equal(t, "b", []any{b.Aliases, b.UnloadAfter, b.Slots}, []any{[]string{"gpt", "b:high"}, time.Duration(0), 3})
	equal(t, "fixed", []any{fixed.Address, len(fixed.Stop), fixed.Ready}, []any{"http://127.0.0.1:9", 0, "none"})
	equal(t, "a variant, through a selector", cfg.ParamsFor(&a, "best"), &config.Params{
		Remove:    [][]string{{"top_k"}, {"kw"}},
		Overrides: []config.Param{{Key: "temperature", Value: "0.7"}, {Key: "note", Value: `"t=0.7"`}, {Key: "kw", Inner: []config.Param{{Key: "effort", Value: `"high"`}}}},
	})
	far, _, _ := cfg.Resolve("org/big")
	equal(t, "peer", []string{far.Name, far.URL, far.UpstreamName}, []string{"far/org/big", "https://example.org/api", "org/big"})
	contains(t, text, "level: warn", "env: MY_KEY", "api_key_env: PLAIN", "line 11, apiKeys: drayman reads keys only from the environment; export this one as LLAMA_SWAP_KEY_1",
		"line 4, colour: not a key", `line 28, models.b.aliasses: not a key that the importer knows (did you mean "aliases"?)`,
		`line 25, models.a.filters.stripParams: only the caller sets "stream"`, "line 30, models.lost: nothing says where")
	if strings.Contains(text, "hush") || strings.Contains(text, "sk-written-out") {
		t.Errorf("a secret is in\n%s", text)
	}
	_, windows := imported(t, "\uFEFF"+strings.ReplaceAll(everything, "\n", "\r\n"), Options{})
	equal(t, "saved on Windows", windows, text)
}

func TestLlamaServer(t *testing.T) {
	weights := gguftest.Chat(t)
	file := func(args, more string) string {
		return "models:\n  m:\n    cmd: /opt/llama-server --host 0.0.0.0 --port ${PORT} " + args + "\n    " + more
	}
	plain := file("-m "+weights+" --ctx_size 4096 -np 2 -ngl 99 -a x", "env: ['CUDA_VISIBLE_DEVICES=1,0']")
	cfg, _ := imported(t, plain, Options{Cards: 2})
	m := cfg.Models["m"]
	equal(t, "native", []any{m.Source, m.EnginePath, m.Context, m.Slots, m.Args, m.GPUs, len(m.Env)},
		[]any{weights, "/opt/llama-server", 2048, 2, []string{"-ngl", "99"}, []int{1, 0}, 0})
	cfg, _ = imported(t, file("-hf org/repo:Q4_K_M", ""), Options{})
	equal(t, "from the hub", cfg.Models["m"].Source, "hf:org/repo:Q4_K_M")

	for why, c := range map[string]struct {
		text string
		o    Options
	}{
		"slots: 2":          {plain, Options{Verbatim: true}},
		"which GPUs":        {file("-m "+weights, "env: [HSA_OVERRIDE_GFX_VERSION=10.3.0]"), Options{}},
		"cannot have -kvu":  {file("-m "+weights+" -kvu", ""), Options{}},
		"a stop command":    {file("-m "+weights, "cmdStop: halt"), Options{}},
		"holds arguments":   {file("-m "+weights, "env: [LLAMA_ARG_CTX_SIZE=1]"), Options{}},
		"gone.gguf is not ": {file("-m gone.gguf", ""), Options{}},
	} {
		cfg, text := imported(t, c.text, c.o)
		contains(t, text, why)
		equal(t, why, slices.Contains(cfg.Models["m"].Cmd, "0.0.0.0"), true)
	}
}

func TestResidency(t *testing.T) {
	models := "models:\n"
	for _, name := range "abcd" {
		models += fmt.Sprintf("  %c: {cmd: 'x ${PORT}'}\n", name)
	}
	// The pairs that may be loaded together, and the models that are kept loaded.
	for routing, want := range map[string]string{
		``: "",
		`groups: {g: {swap: false, members: [a, b]}}`:                                                                 "ab",
		`groups: {g: {exclusive: false, members: [a, b]}}`:                                                            "ac ad bc bd",
		`groups: {g: {swap: false, members: [a, b]}, h: {swap: false, members: [c, d]}}`:                              "ab cd",
		`groups: {g: {persistent: true, swap: false, exclusive: false, members: [d]}}`:                                "ad bd cd pinned:d",
		`hooks: {on_startup: {preload: [b]}}`:                                                                         "hot:b",
		`matrix: {vars: {x: a}, sets: {two: "+one & c", one: "x | b"}}`:                                               "ac bc",
		`routing: {router: {use: matrix, settings: {groups: {g: {members: [a]}}, matrix: {sets: {s: "a|b&(c|d)"}}}}}`: "bc bd",
	} {
		cfg, _ := imported(t, models+routing, Options{})
		var got []string
		for _, a := range []string{"a", "b", "c", "d"} {
			for _, b := range []string{"a", "b", "c", "d"} {
				together := a < b
				for lease := range cfg.Models[a].Leases {
					together = together && cfg.Models[b].Leases[lease] == 0
				}
				if together {
					got = append(got, a+b)
				}
			}
			if cfg.Models[a].Pinned {
				got = append(got, "pinned:"+a)
			} else if cfg.Models[a].Hot {
				got = append(got, "hot:"+a)
			}
		}
		equal(t, routing, strings.Join(got, " "), want)
	}
}

func TestRefusals(t *testing.T) {
	const one = "models: {m: {cmd: 'x ${PORT}'}}\n"
	bomb := "macros:\n  m0: aaaaaaaa\n"
	for i := range 60 {
		bomb += fmt.Sprintf("  m%d: '${m%d}${m%[2]d}'\n", i+1, i)
	}
	for text, want := range map[string]string{
		"":                                  "is this llama-swap's configuration?",
		"[a]":                               "`key: value`",
		"models:\n  m:\n    cmd: x ${nope}": "config.yaml:3:10: unknown macro ${nope}",
		"macros: {a: '${a}'}\nmodels: {m: {cmd: '${a}'}}":      "unknown macro ${a}",
		bomb + "models: {m: {cmd: '${m60}'}}":                  "larger than 256 KiB",
		one + "macros: {PORT: 1}":                              "cannot be PORT",
		one + "globalTTL: 5m":                                  "in seconds",
		one + "matrix: {sets: {s: '+s & m'}}":                  "refers to itself",
		one + "matrix: {sets: {s: '(m &'}}":                    "matching brackets",
		one + "groups: {a: {members: [m]}, b: {members: [m]}}": "only one",
		"models: {m: {cmd: [x]}}":                              "a single value",
	} {
		if _, err := convert(t, text, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q: got %v, want %s", text, err, want)
		}
	}
}

func TestAWideAddressNeedsKeys(t *testing.T) {
	const models = "models: {a: {cmd: 'run ${PORT}'}}\n"
	cfg, text := imported(t, models, Options{Listen: ":9292"})
	if cfg.Listen != "127.0.0.1:9292" || !strings.Contains(text, `# - listen: only this machine can call`) {
		t.Errorf("without keys:\n%s", text)
	}
	cfg, text = imported(t, models+"apiKeys: [k]", Options{Listen: ":9292"})
	if cfg.Listen != ":9292" {
		t.Errorf("with keys:\n%s", text)
	}
}
