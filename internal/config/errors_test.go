package config

import (
	"fmt"
	"strings"
	"testing"
)

func complaint(t *testing.T, text string) string {
	t.Helper()
	_, err := Parse("f.yaml", []byte(text))
	if err == nil {
		t.Fatalf("accepted:\n%.200s", text)
	}
	return err.Error()
}

func TestAllProblemsAtOnce(t *testing.T) {
	isolate(t)
	same(t, `f.yaml:4:5: unknown key "contxt" in model "a" (did you mean "context"?)
    4 |     contxt: 8
      |     ^
f.yaml:5:12: unknown class "bacth" (did you mean "batch"?)
    5 |     class: bacth
      |            ^
f.yaml:6:9: memory: 8 needs a unit, such as 8MiB or 8GiB
    6 | memory: 8
      |         ^`, complaint(t, "models:\n  a:\n    source: a\n    contxt: 8\n    class: bacth\nmemory: 8\n"))
}

func TestRefusals(t *testing.T) {
	isolate(t)
	bomb := "x-0: &a0 [x]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d]\n", i+1, i)
	}
	const a = "leases: {npu: exclusive, link: 2}\nmodels:\n  a:\n    "
	const source = a + "source: a\n    "
	for _, c := range [][2]string{
		{"version: 2\nnew: 1", "upgrade drayman"},
		{"- a", "must hold `key: value`"},
		{"models:\n\ta: {source: a}", "2:1: a tab"},
		{"max_queue: 1\nmax_queue: 2", "already set on line 1"},
		{"max_queue: 1\n---\nmax_queue: 2", "second document"},
		{"listen: :80", "without a key"},
		{"listen: http://localhost:80", "HOST:PORT"},
		{"memory: {vram: 1G}", "unknown pool"},
		{"trusted_networks: [lan]", "192.168.1.0/24"},
		{"allowed_hosts: [http://box]", "without a scheme"},
		{"allowed_origins: [box]", "origins"},
		{"leases: {a: 0}", "a count from 1"},
		{"classes: {new: {}}", "needs a priority"},
		{"keys: {a: {env: TEST_UNSET}}", "TEST_UNSET is not set"},
		{"keys: {a: {env: TEST_EMPTY}}", "is empty"},
		{"keys: {a: {env: TEST_KEY}, b: {env: TEST_KEY}}", "same value"},
		{"models: {a@batch: {source: a}}", "would be read as"},
		{`models: {"a\e": {source: a}}`, "control characters"},
		{"models: {a: {source: a, aliases: [b]}, b: {source: b}}", `already names model "b"`},
		{a + "hot: true", "needs one of"},
		{a + "cmd: s\u00a0${PORT}", "no-break space"},
		{"listen:\u00a080", "no-break space"},
		{a + "cmd: s", "${PORT}"},
		{a + "cmd: s ${PORT} > log", "sh -c"},
		{a + "cmd: A=1 s ${PORT}", "move it to env"},
		{a + "cmd: s '${PORT}", "never closed"},
		{a + "cmd: >\n      s ${PORT}\n      # c\n      -x", "use a | block"},
		{a + "url: localhost:80", "url must be"},
		{a + "url: http://x\n    replicas: 2", "does not apply"},
		{a + "source: https://example.org/a.gguf", "download the file"},
		{source + "url: http://x", "keep one"},
		{source + "ttl: 5m", `did you mean "unload_after"`},
		{source + "unload_after: 300", "needs a unit"},
		{source + "unload_after: 0s", "or never"},
		{source + "unload_after: 1m\n    pinned: true", "never unloaded"},
		{source + "slots: 0", "from 1 to"},
		{"keep_prompt_caches: false", "never, which saves none"},
		{source + "gpus: none", "[] for none"},
		{source + "gpus: [0, 0]", "twice"},
		{source + "hot: maybe", "true or false"},
		{source + "leases: [nup]", `did you mean "npu"`},
		{source + "leases: {link: 3}", "its count is 2"},
		{source + "leases: {npu: 2}", "exclusive"},
		{source + "aliases: [*-mini]", "put quotes around"},
		{"a: caf\xe9", "UTF-8"},
		{bomb, "expand to more"},
		{strings.Repeat("[", 50_000), "levels deep"},
		{strings.Repeat("- ", 50_000), "levels deep"},
		{strings.Repeat("a: 1\n", 30_000), "too many entries"},
		{strings.Repeat("#", maxFile+1), "larger than"},
	} {
		if got := complaint(t, c[0]); !strings.Contains(got, c[1]) {
			t.Errorf("%.80q: want %q in:\n%.400s", c[0], c[1], got)
		}
	}
}

func TestSecretsStayOutOfErrors(t *testing.T) {
	isolate(t)
	for _, text := range []string{
		"keys:\n  a: hunter2",
		"keys:\n  a: {env: hunter2}",
		"keys:\n  a:\n    env: sk-hunter2",
		"keys: {a: {env: TEST_KEY}, b: {env: TEST_KEY}}",
		"models:\n  a:\n    env:\n      x: [hunter2]",
		"models:\n  a:\n    env:\n      x: \"hunter2",
		"models:\n  a:\n    env:\n      x: *hunter2",
		"models:\n  a:\n    env:\n      x: |hunter2\n",
		"models:\n  a:\n    env:\n\t\tx: hunter2",
		"models:\n  a:\n    env:\n    DB: hunter2",
		"models:\n  a:\n    env:\n    - x=hunter2",
		"models:\n  a: {slots: 0, env: {x: hunter2}}",
		"models:\n  a:\n    cmd: s --api-key hunter2",
		"models:\n  a:\n    url: http://u:hunter2@box",
		"store: postgres:/u:hunter2@db/x",
		"store: postgres//u:hunter2@db/x",
		"store: u:hunter2@db/x",
		"x-e: &e\n  x: [hunter2]\nmodels:\n  a: {env: *e}",
	} {
		if got := complaint(t, text); strings.Contains(got, "hunter2") {
			t.Errorf("the secret shows:\n%s", got)
		}
	}
}
