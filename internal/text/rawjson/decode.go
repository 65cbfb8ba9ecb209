package rawjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// Decode reads a JSON object into a struct. Its errors are worded for whoever sent the text.
func Decode(text []byte, into any) error {
	err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), into)
	switch wrong, mistyped := errors.AsType[*json.UnmarshalTypeError](err); {
	case mistyped && wrong.Field != "":
		return fmt.Errorf("%q cannot be a JSON %s", strings.ToLower(wrong.Field), wrong.Value)
	case mistyped:
		return fmt.Errorf("a JSON object is needed, and this is a JSON %s", wrong.Value)
	case err != nil:
		return fmt.Errorf("this is not valid JSON: %w", err)
	}
	return nil
}
