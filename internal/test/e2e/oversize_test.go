package e2e

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"fmt"
	"image"
	"image/png"
	"io"
	"net/http"
	"os"
	"os/exec"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/text/size"
)

// newMeasuredServer is for tests that cap or measure memory, of which the race detector takes ten times as much.
func newMeasuredServer(t *testing.T) *server {
	if info, ok := debug.ReadBuildInfo(); testing.Short() || ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("measures memory")
	}
	return newServer(t)
}

// refusedUnderCap runs a command with 512 MiB of data and 5 s of CPU, and requires a short refusal.
func (s *server) refusedUnderCap(line, says string) {
	s.Helper()
	capped := []string{"-c", `ulimit -d 524288 && ulimit -t 5 && exec "$@"`, "sh", self, asDrayman}
	cmd := exec.CommandContext(s.Context(), "sh", append(capped, strings.Fields(line)...)...)
	cmd.Dir, cmd.Env = s.dir, append(slices.Clone(s.env), "GOMAXPROCS=2") // each thread's stack counts as data
	out, _ := cmd.CombinedOutput()                                        // the status tells
	if status := cmd.ProcessState.ExitCode(); status != 1 && status != 3 || len(out) > 2000 || !strings.Contains(string(out), says) {
		s.Errorf("%s: want %q, got %v: %.600s", line, says, cmd.ProcessState, out)
	}
}

func TestHugeFileIsRefusedByEachCommand(t *testing.T) {
	s := newMeasuredServer(t)
	s.write("FILE", "")
	s.must(os.Truncate(s.path("FILE"), 64*size.GiB)) // which takes no room
	for _, f := range savedFiles {
		s.refusedUnderCap(f.commands[0], " MiB")
	}
}

func TestFileThatExpandsIsRefused(t *testing.T) {
	s := newMeasuredServer(t)
	times := strings.Repeat
	aliases := "a0: &a0 [x, x]\n"
	for i := range 40 {
		aliases += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	var indented string
	for i := range 1000 {
		indented += times(" ", i) + "a:\n"
	}
	for _, c := range []struct{ kind, text, says string }{
		{"configuration", aliases, "aliases expand to more than 4 MiB"},
		{"campaign", "a: " + times("[", 50_000), "more than 64 levels"},
		{"lookup", "- model: a\n" + indented, "more than 64 levels"},
		{"llama-swap", times("k", 500_000) + ": [" + times("a,", 25_000) + "]\n", "more than 2048 bytes"},
		{"configuration", `a: "` + times("\t ", 500_000) + `x"`, "more than 256 tabs"},
		{"trace", savedFiles["trace"].text + times(",", 20<<20), "line 4: a row is longer than 1 MiB"},
		{"receipt", `{"schema":"drayman.receipt/v1","artifacts":[` + times("{},", 4<<20) + "{}]}", "more than 1000000 objects"},
		{"sweep", times(`{"a":`, 100_000), "more than 64 levels"},
		{"journal", times(`{"a":`, 100_000), "exceeded max depth"},
	} {
		s.write("FILE", c.text)
		s.refusedUnderCap(savedFiles[c.kind].commands[0], c.says)
	}
}

func TestModelThatClaimsTerabytesIsRefused(t *testing.T) {
	s := newMeasuredServer(t)
	pack := func(values ...any) string {
		var out []byte
		for _, v := range values {
			out, _ = binary.Append(out, binary.LittleEndian, v) // each has a fixed size
		}
		return string(out)
	}
	const start, tera = "GGUF\x03\x00\x00\x00", uint64(1 << 40)
	for text, says := range map[string]string{
		start + pack(tera, tera):                 "claims 1099511627776 tensors",
		start + pack(uint64(0), uint64(1), tera): "claims more than 256 MiB",
		start + pack(uint64(1), uint64(0), uint64(0), uint32(1), tera, uint32(0), uint64(0)): "of 4 TiB are missing",
	} {
		s.write("m.gguf", text)
		s.refusedUnderCap("pull ./m.gguf", says)
	}
	s.write("model/config.json", `{"architectures":["BertModel"],"vocab_size":8,"max_position_embeddings":8,"num_hidden_layers":1,`+
		`"hidden_size":32,"intermediate_size":32,"num_attention_heads":2}`)
	s.write("model/model.safetensors", pack(tera)+"{}")
	s.refusedUnderCap("pull ./model", "truncated")
}

// peakBelow requires that the server has never had more in memory.
func (s *server) peakBelow(most int64) {
	s.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.cmd.Process.Pid))
	s.must(err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib int64
	if _, err := fmt.Sscan(rest, &kib); err != nil || kib*size.KiB > most {
		s.Errorf("the peak is %s, and %s are allowed (%v)", size.Format(kib*size.KiB), size.Format(most), err)
	}
}

// spaces returns so many MiB of them in gzip, which takes a thousandth of that.
func spaces(mib int) []byte {
	var one bytes.Buffer
	w := gzip.NewWriter(&one)
	_, _ = w.Write(bytes.Repeat([]byte(" "), 1<<20)) // to memory
	w.Close()
	return bytes.Repeat(one.Bytes(), mib)
}

func TestBodyThatExpandsIsRefusedOnEachFamilyOfRoutes(t *testing.T) {
	s := newMeasuredServer(t)
	s.serve(s.models(script{}, nil, "llm-chat"), object{"max_body": "8MiB"})
	const start = `{"model":"llm-chat","messages":[`
	cases := []struct {
		body   []byte
		header header
		status int
		says   string
	}{
		{spaces(1024), header{"Content-Encoding": "gzip"}, http.StatusRequestEntityTooLarge, "larger than 8 MiB"},
		{[]byte(start + strings.Repeat("[", 7<<20)), nil, http.StatusBadRequest, "more than 128 levels"},
		{[]byte(start + strings.Repeat("{},", 2<<20) + "{}]}"), nil, http.StatusBadRequest, "more than 200000 objects"},
		{[]byte(start + strings.Repeat("0,", 3<<20) + "0]}"), nil, http.StatusBadRequest, "more than 2000000 values"},
	}
	for _, path := range []string{
		"/v1/chat/completions", "/v1/messages", "/v1/batches", "/api/chat", "/kb/tasks/kb.chat.complete", "/infer/llm-chat", "/drayman/v1/rigs",
	} {
		for _, c := range cases {
			if c.header != nil && (strings.HasPrefix(path, "/kb") || strings.HasPrefix(path, "/infer")) {
				c.status = http.StatusUnprocessableEntity // as their contract has it
			}
			if r := s.request(http.MethodPost, s.url+path, c.body, c.header).wait(); r.status != c.status || !strings.Contains(r.body, c.says) {
				s.Errorf("%s: want %d %q, got %v", path, c.status, c.says, r)
			}
		}
	}
	s.chat("llm-chat")
	s.peakBelow(200 * size.MiB)
}

// Eighty bodies of 15 MiB arrive and do not end. Those that the server has no room for are turned away.
func TestManyLargeBodiesAtOnce(t *testing.T) {
	s := newMeasuredServer(t)
	s.serve(s.models(script{}, nil, "a"), object{"max_body": "16MiB"})
	const senders, fit = 80, 17
	replies := make(chan reply, senders)
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	rest, end := io.Pipe()
	context.AfterFunc(ctx, func() { end.Close() })
	body := spaces(15)
	for range senders {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url+"/v1/chat/completions", io.MultiReader(bytes.NewReader(body), rest))
		s.must(err)
		req.Header.Set("Content-Encoding", "gzip")
		go func() { replies <- receive(req, func() {}) }()
	}
	for range senders - fit {
		s.refused(<-replies, http.StatusTooManyRequests, "queue_full", "256 MiB")
	}
	s.chat("a")
	s.peakBelow(900 * size.MiB)
}

// smallFilesStaySmall sends an OCR model what would take gigabytes if it were drawn or enlarged whole.
func (s *server) smallFilesStaySmall(model string) {
	const pdf = "%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n" +
		"3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 14400 14400]/CropBox[0 0 72 72]>>endobj\ntrailer<</Root 1 0 R>>\n"
	var strip bytes.Buffer
	s.must(png.Encode(&strip, image.NewGray(image.Rect(0, 0, 10, 2000))))
	for file, sides := range map[string]string{pdf: "[200,200]", strip.String(): "[10,2000]"} {
		r := s.post("/v1/ocr", object{"model": model, "file_base64": []byte(file)}, nil)
		s.equal(r.String(), gjson.Get(r.body, "pages.0.[width,height]").Raw, sides)
	}
}
