package convert_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"drayman/internal/model/convert"
	"drayman/internal/model/gguf"
	"drayman/internal/test/testkit"
)

// With any one of its files replaced, a model is refused, or becomes a GGUF that is whole.
func FuzzDir(f *testing.F) {
	var paths, dirs []string
	for _, model := range []*folder{llamaFolder(), bertFolder()} {
		dir := model.write(f)
		for _, name := range append(slices.Sorted(maps.Keys(model.files)), "config.json", "model.safetensors") {
			data, err := os.ReadFile(filepath.Join(dir, name))
			if err != nil {
				f.Fatal(err)
			}
			f.Add(uint8(len(paths)), data[:min(len(data), 2048)])
			paths, dirs = append(paths, name), append(dirs, dir)
		}
	}
	out := filepath.Join(f.TempDir(), "out.gguf")
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		dir, name := dirs[int(which)%len(dirs)], paths[int(which)%len(dirs)]
		old, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			t.Fatal(err)
		}
		defer testkit.Save(t, dir, name, old)
		testkit.Save(t, dir, name, slices.Concat(data, old[min(len(old), 2048):])) // the weights stay
		if convert.Dir(t.Context(), dir, out, convert.Options{}) == nil {
			if _, err := gguf.Open(out); err != nil {
				t.Fatal(err)
			}
		}
	})
}
