package screen

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"
	"testing"

	"drayman/internal/model/hub"
	"drayman/internal/test/testkit"
)

func FuzzSafetensors(f *testing.F) {
	const config = `{"architectures":["LlamaForCausalLM"],"num_hidden_layers":2,"hidden_size":64,"num_attention_heads":4,"vocab_size":100}`
	for _, head := range []string{
		`{"__metadata__":{"format":"pt"},"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}`,
		`{"w":{"dtype":"F8_E4M3","data_offsets":[8,-9223372036854775808]}}`, `null`,
	} {
		f.Add([]byte(config), append(binary.LittleEndian.AppendUint64(nil, uint64(len(head))), head+"12345678"...))
	}
	f.Add([]byte(`{"quantization_config":{"quant_method":"awq"},"x":NaN}`), bytes.Repeat([]byte{0xff}, 9))
	f.Fuzz(func(t *testing.T, config, weights []byte) {
		content := map[string][]byte{configFile: config, "model.safetensors": weights}
		r := &reader{fetch: func(f hub.File) (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content[f.Path])), nil }}
		for name, data := range content {
			r.files = append(r.files, hub.File{Path: name, Size: int64(len(data))})
		}
		testkit.Allocates(t, 16<<20+512*uint64(len(config)+len(weights)), func() {
			got := r.readTensors()
			if _, err := json.Marshal(got); err != nil || r.fault != nil || got.Bytes != int64(len(weights)) {
				t.Fatalf("got %+v, %v, %v", got, err, r.fault)
			}
			head, _ := r.readHeader("model.safetensors")
			for name, tensor := range head {
				if from, to := tensor.Offsets[0], tensor.Offsets[1]; from < 0 || from > to || to > int64(len(weights)) {
					t.Fatalf("%q lies at %v of %d bytes", name, tensor.Offsets, len(weights))
				}
			}
		})
	})
}
