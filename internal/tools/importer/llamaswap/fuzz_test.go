package llamaswap

import (
	"path/filepath"
	"strings"
	"testing"

	"drayman/internal/config"
	"drayman/internal/test/testkit"
)

// Whatever is imported is written as YAML that can be read.
func FuzzConvert(f *testing.F) {
	f.Add("macros: {s: 'llama-server --port ${PORT}'}\nmodels:\n  a: {cmd: '${s} -m a.gguf -c 512', ttl: 9, aliases: [x], env: [A=1]}\n" +
		"  b: {cmd: 'b ${PORT}', filters: {stripParams: top_k, setParams: {n: [1, {c: é}]}}}\nmatrix: {vars: {p: a, q: b}, sets: {s: 'p & (q | p)'}}\n")
	f.Add("models: {a: {cmd: a, proxy: 'http://127.0.0.1:9'}}\ngroups: {g: {swap: false, members: [a]}}\n")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		path := testkit.Save(t, dir, "config.yaml", []byte(text))
		result, err := Convert(path, Options{Output: filepath.Join(dir, "drayman.yaml"), Listen: DefaultListen})
		if err != nil {
			if !strings.HasPrefix(err.Error(), path) {
				t.Fatalf("the error has no place: %v", err)
			}
		} else if _, err := config.ParseDocument("drayman.yaml", result.Text()); err != nil {
			t.Fatalf("%s\n%v", result.Text(), err)
		}
	})
}
