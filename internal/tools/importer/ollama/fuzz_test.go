package ollama

import (
	"os"
	"path/filepath"
	"testing"

	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/tools/importer/ollama/storetest"
)

// Whatever a tag's layers hold, what is imported is a configuration that loads.
func FuzzLayers(f *testing.F) {
	model := filepath.Join(f.TempDir(), "m.gguf")
	if err := gguftest.Write(model, gguftest.Spec{}); err != nil {
		f.Fatal(err)
	}
	data, err := os.ReadFile(model)
	if err != nil {
		f.Fatal(err)
	}
	weights := string(data)
	f.Add(`{"num_ctx":512,"stop":["a"],"seed":99999999999,"temperature":0.5,"num_gpu":0}`, "Be brief: # ${x}\n", `[{"role":"user","content":"a"}]`)
	f.Add(`{}`, "a\x00", `[]`)
	f.Fuzz(func(t *testing.T, params, system, messages string) {
		s := storetest.Store{T: t, Dir: t.TempDir()}
		s.Add("library/m/latest", "model", weights, "params", params, "system", system, "messages", messages)
		if result, err := Import([]string{s.Dir}, nil); err == nil {
			if _, err := result.Check(filepath.Join(s.Dir, "drayman.yaml")); err != nil {
				t.Fatalf("%s\n%v", result.Text(), err)
			}
		}
	})
}
