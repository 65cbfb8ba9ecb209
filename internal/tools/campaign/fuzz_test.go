package campaign

import (
	"strings"
	"testing"

	"drayman/internal/test/testkit"
)

// What is read of a journal is exported as a journal that reads the same, with no line to pass over.
func FuzzJournal(f *testing.F) {
	const intent = `{"intentId":"1","repoId":"o/a","targetGpu":"a","status":"Duplicate","taskId":7,"createdAt":"2026-10-01 00:00:00","safeConfigVector":{"gpuNum":"1"}`
	f.Add([]byte("A title\n" + intent + "}\n" + intent + `,"drayman":{"version":1,"source":"hf:o/a:Q8_0"}}` + "\n{\"inte"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var kept []byte
		n, _, err := readJournal(t.Context(), "j", data, true, func(i Intent) {
			kept = append(append(kept, i.Journal...), '\n')
		})
		if err != nil {
			return
		}
		if again, warnings, err := readJournal(t.Context(), "j", kept, false, func(Intent) {}); again != n || len(warnings) > 0 {
			t.Fatalf("%d intents became %d: %v, %v", n, again, warnings, err)
		}
	})
}

func FuzzFile(f *testing.F) {
	f.Add("name: n\nsources: [hf:a/b, {search: hf, author: x, limit: 2}]\npolicy: {max_size: 2g, min_age: 1d}\ntargets:\n  local: {context: 8}\n" +
		"  x: {url: 'https://hub.example', card: MetaX_c-500, framework: vllm, refusals: [{means: capacity, message: full}]}\n")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		if lower := strings.ToLower(text); strings.Contains(lower, "list") || strings.Contains(lower, "tables") {
			return // these name other files
		}
		path := testkit.Save(t, dir, "c.yaml", []byte(text))
		file, err := Load(path)
		if err != nil && !strings.HasPrefix(err.Error(), path) || err == nil && (len(file.Sources) == 0 || len(file.Targets) == 0) {
			t.Fatalf("got %+v and %v", file, err)
		}
	})
}
