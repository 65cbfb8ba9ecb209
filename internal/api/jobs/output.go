package jobs

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"
	"unicode/utf8"

	"drayman/internal/api"
	"drayman/internal/serve/job"
	"drayman/internal/text/rawjson"
)

func isJSON(contentType string) bool {
	return strings.HasPrefix(strings.ToLower(contentType), "application/json")
}

func isText(contentType string) bool { return strings.HasPrefix(strings.ToLower(contentType), "text/") }

// AsJSON returns a JSON output as it is, and any other inside an object.
func AsJSON(out job.Output) json.RawMessage {
	if isJSON(out.ContentType) && json.Valid(out.Body) {
		return out.Body
	}
	wrapped := map[string]any{"content_type": out.ContentType}
	if isText(out.ContentType) {
		wrapped["text"] = string(out.Body)
	} else {
		wrapped["base64"] = out.Body
	}
	text, _ := json.Marshal(wrapped) // strings and bytes always encode
	return text
}

// sendWithOutputs answers with a job that is done. A large result is streamed from the database.
func sendWithOutputs(x *api.Exchange, v View, result *job.Result) error {
	if !result.Large() {
		out, err := result.Whole()
		if err != nil {
			return err
		}
		v.Outputs = AsJSON(out)
		return x.JSON(http.StatusOK, v)
	}
	head, _ := json.Marshal(v) // views always encode
	head = append(head[:len(head)-1], `,"outputs":`...)
	return x.Send(http.StatusOK, "application/json", -1, io.MultiReader(bytes.NewReader(head), streamAsJSON(result.ContentType, result), strings.NewReader("}")))
}

// SendMerged answers with one JSON object that has the fields of head followed
// by those of result, which is streamed. Both must be non-empty JSON objects.
func SendMerged(x *api.Exchange, head any, result *job.Result) error {
	text, err := json.Marshal(head)
	if err != nil {
		return err
	}
	text[len(text)-1] = ','
	if _, err := io.CopyN(io.Discard, result, int64(len("{"))); err != nil {
		return err
	}
	return x.Send(http.StatusOK, "application/json", int64(len(text))+result.Size-1, io.MultiReader(bytes.NewReader(text), result))
}

// streamAsJSON is AsJSON for an output that is not held in memory. One that is labelled as JSON must be valid.
func streamAsJSON(contentType string, body io.Reader) io.Reader {
	if isJSON(contentType) {
		return body
	}
	field, encode := "base64", encodeBase64
	if isText(contentType) {
		field, encode = "text", encodeText
	}
	head := `{"content_type":` + rawjson.Quote(contentType) + `,"` + field + `":"`
	return io.MultiReader(strings.NewReader(head), &encodedReader{source: body, encode: encode}, strings.NewReader(`"}`))
}

// encodedReader encodes its source a block at a time.
type encodedReader struct {
	source io.Reader
	// encode encodes a prefix of block, and returns how many bytes it consumed.
	// It consumes all of the last block.
	encode func(block []byte, last bool) (encoded []byte, taken int)

	block   [32 << 10]byte
	pending int // bytes at the start of block that are not encoded yet
	encoded []byte
	ended   bool
}

func (r *encodedReader) Read(p []byte) (int, error) {
	for len(r.encoded) == 0 {
		if r.ended {
			return 0, io.EOF
		}
		n, err := r.source.Read(r.block[r.pending:])
		r.ended = errors.Is(err, io.EOF)
		if err != nil && !r.ended {
			return 0, err
		}
		block := r.block[:r.pending+n]
		encoded, taken := r.encode(block, r.ended)
		r.encoded, r.pending = encoded, copy(r.block[:], block[taken:])
	}
	n := copy(p, r.encoded)
	r.encoded = r.encoded[n:]
	return n, nil
}

func encodeBase64(block []byte, last bool) ([]byte, int) {
	if !last {
		block = block[:len(block)/3*3]
	}
	return base64.StdEncoding.AppendEncode(nil, block), len(block)
}

// encodeText escapes text for a JSON string. It leaves a character that may be incomplete for the next block.
func encodeText(block []byte, last bool) ([]byte, int) {
	for start := len(block) - 1; !last && start >= max(len(block)-utf8.UTFMax, 0); start-- {
		if !utf8.RuneStart(block[start]) {
			continue
		}
		if !utf8.FullRune(block[start:]) {
			block = block[:start]
		}
		break
	}
	quoted, _ := json.Marshal(string(block)) // strings always encode
	return quoted[1 : len(quoted)-1], len(block)
}
