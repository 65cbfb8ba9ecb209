// Package openapi describes every route. The document is written by hand, and a test in e2e holds it to the server.
package openapi

import (
	"bytes"
	_ "embed" // for the document
	"encoding/json"
	"fmt"
	"net/http"
	"runtime/debug"
	"sync"

	"github.com/goccy/go-yaml"

	"drayman/internal/api"
	"drayman/internal/core/reason"
)

const path = "/drayman/v1/openapi.json"

//go:embed openapi.yaml
var source string

// document is made at the first request, so that other servers never read these pages of the binary.
var document = sync.OnceValues(func() ([]byte, error) {
	defer debug.FreeOSMemory()                   // parsing takes megabytes, which an idle server would keep
	text, err := yaml.YAMLToJSON([]byte(source)) // which keeps the order of the keys
	if err != nil {
		return nil, fmt.Errorf("reading the OpenAPI document: %w", err)
	}
	var out bytes.Buffer
	err = json.Compact(&out, text)
	return out.Bytes(), err
})

// Mount returns the route. It needs no key, because it says nothing of this server's models or work.
func Mount() api.Mount {
	return api.Mount{Paths: []string{path}, Open: []string{path}, Serve: func(x *api.Exchange) error {
		if x.Path != path {
			return reason.New(reason.UnknownRoute, "there is no route %.200q; there is %s", x.Path, path)
		} else if err := x.Allow(http.MethodGet); err != nil {
			return err
		}
		text, err := document()
		if err != nil {
			return err
		}
		return x.Send(http.StatusOK, "application/json", int64(len(text)), bytes.NewReader(text))
	}}
}
