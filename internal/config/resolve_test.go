package config

import "testing"

func TestResolve(t *testing.T) {
	isolate(t)
	c := parse(t, `models:
  a: {source: a, aliases: ["claude-*", gpt]}
  b: {source: b, aliases: ["claude-*-haiku*", "x*x"]}
  c@v2: {source: c, aliases: [claude-3-haiku]}`)
	for name, want := range map[string]string{
		"a": "a/", "a@batch": "a/batch", "gpt@background": "a/background", "a@nope": "/", "c@v2": "c@v2/", "c@v2@batch": "c@v2/batch",
		"claude-opus": "a/", "claude-4-haiku-1@batch": "b/batch", "claude-3-haiku": "c@v2/", "x": "/", "xx": "b/", "": "/",
	} {
		if m, class, ok := c.Resolve(name); m.Name+"/"+class != want || ok != (want != "/") {
			t.Errorf("Resolve(%q) = %q, %q, %v; want %s", name, m.Name, class, ok, want)
		}
	}
	same(t, 0.0, testing.AllocsPerRun(10, func() { c.Resolve("claude-opus@batch") }))
}

func TestWithSources(t *testing.T) {
	isolate(t)
	base := parse(t, "models: {big: {source: a}}")
	c := must(base.WithSources([]string{
		"hf:Org/Qwen3-4B-GGUF:Q4_K_M", "hf:Org/Qwen3-4B-GGUF:Q8_0", "/m/Big-00001-of-00003.gguf", "/m/../m/Big-00001-of-00003.gguf",
		"https://modelscope.cn/models/Org/Embed/files", "~/My Model.GGUF",
	}))
	same(t, []string{"big"}, names(base.Models))
	same(t, []string{"big", "big-2", "embed", "my-model", "qwen3-4b", "qwen3-4b-q8_0"}, names(c.Models))
	same(t, "/home/u/My Model.GGUF", c.Models["my-model"].Source)
	for alias, want := range map[string]string{"Org/Qwen3-4B-GGUF": "qwen3-4b", "hf:Org/Qwen3-4B-GGUF:Q8_0": "qwen3-4b-q8_0", "Org/Embed": "embed"} {
		if m, _, _ := c.Resolve(alias); m.Name != want || m.Hot != (want == "qwen3-4b") {
			t.Errorf("%s is %s, hot %v", alias, m.Name, m.Hot)
		}
	}
	if _, err := FromSources([]string{""}); err == nil {
		t.Error("an empty source was accepted")
	}
}
