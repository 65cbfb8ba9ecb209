package llamacpp

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

var errNoVector = errors.New("the worker's reply has an embedding that is not a list of numbers")

// adaptComputation is adapt for a request that generates no text. It also returns the `dimensions` to which
// embeddings are to be cut, or zero.
func adaptComputation(req *engine.Request) (adapted *engine.Request, dimensions int, err error) {
	a := &adapter{}
	var steps []func() error
	switch req.Route { //nolint:exhaustive // The others are passed on as they are.
	case engine.Embeddings:
		steps = append(steps, a.checkFields, a.inputs, func() (err error) {
			dimensions, err = a.dimensions()
			return err
		})
	case engine.ApplyTemplate: // It loads media as a chat completion does.
		steps = append(steps, a.messages)
	default:
		return req, 0, nil
	}
	adapted, err = a.applyToJSON(req, steps...)
	return adapted, dimensions, err
}

// inputs checks the media among the inputs, which newer builds take in the form of a message's content.
func (a *adapter) inputs() error {
	for _, key := range []string{"input", "content"} { // llama-server takes either
		for _, input := range append(rawjson.Items(a.body.raw(key)), a.body.raw(key)) {
			if typeOf(input) != anObject {
				continue
			}
			message, err := parseObject(input)
			if err == nil {
				err = adaptContent(message)
			}
			if err != nil {
				return badRequest("`%s`: %v", key, err)
			}
		}
	}
	return nil
}

func (a *adapter) dimensions() (int, error) {
	given := a.body.get("dimensions")
	if given.Exists() && (given.Num < 1 || given.Num > math.MaxInt32 || given.Num != math.Trunc(given.Num)) {
		return 0, badRequest("`dimensions` must be a whole number from 1 to the size of the model's vectors, not %.40s", given.Raw)
	}
	return int(given.Num), nil
}

// shorten cuts each vector of a reply to its first values, and scales it back to a length of 1.
func shorten(reply []byte, dimensions int) ([]byte, error) {
	body, err := parseObject(reply)
	if err != nil {
		return nil, err
	}
	entries := rawjson.Items(body.raw("data"))
	for i, text := range entries {
		entry, err := parseObject(text)
		if err != nil {
			return nil, err
		}
		given := entry.get("embedding")
		vector, err := readVector(given)
		if err != nil {
			return nil, err
		}
		if dimensions > len(vector) {
			return nil, badRequest("`dimensions` is %d, but this model's vectors have only %d; ask for no more than that", dimensions, len(vector))
		}
		entry.set("embedding", writeVector(normalize(vector[:dimensions]), given.Type == gjson.String))
		entries[i] = entry.text()
	}
	body.setItems("data", entries)
	return body.text(), nil
}

// readVector takes a list of numbers, or little-endian floats in base64.
func readVector(embedding gjson.Result) (vector []float32, err error) {
	if embedding.Type == gjson.String {
		data, err := base64.StdEncoding.DecodeString(embedding.Str)
		if err != nil {
			return nil, errNoVector
		}
		vector = make([]float32, len(data)/4)
		_, err = binary.Decode(data, binary.LittleEndian, vector)
		return vector, err
	}
	for _, value := range embedding.Array() {
		if value.Type != gjson.Number {
			return nil, errNoVector
		}
		vector = append(vector, float32(value.Num))
	}
	return vector, nil
}

func writeVector(vector []float32, inBase64 bool) []byte {
	if !inBase64 {
		return chat.Marshal(vector)
	}
	data, _ := binary.Append(nil, binary.LittleEndian, vector) // floats always encode
	return chat.Marshal(data)
}

// normalize scales a vector to a length of 1, in place, unless it is all zeros.
func normalize(vector []float32) []float32 {
	sum := 0.0
	for _, v := range vector {
		sum += float64(v) * float64(v)
	}
	if length := math.Sqrt(sum); length > 0 {
		for i, v := range vector {
			vector[i] = float32(float64(v) / length)
		}
	}
	return vector
}

// tooLong reports whether the worker refused a request for the length of one of its inputs. It does not say which.
func tooLong(err error) bool {
	refusal, refused := errors.AsType[*engine.Refusal](err)
	return refused && slices.ContainsFunc([]string{"too large", "is larger than", "exceeds the available context"}, func(words string) bool {
		return strings.Contains(refusal.Error(), words)
	})
}
