// Package openapi describes every route. The document is written by hand. Tests compare it with the table of
// routes and with a running server's replies.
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
)

const path = "/drayman/v1/openapi.json"

//go:embed openapi.yaml
var source string

// document is converted to JSON on first use, so that a server that is never
// asked for it spends no memory on it.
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

// Routes returns the document's route. It needs no key, because it says nothing of this server's models or work.
func Routes() []api.Route {
	return []api.Route{
		{Pattern: "GET " + path, Access: api.NoKey, Serve: serve},
		{Pattern: path + "/", Access: api.NoKey, Serve: api.NotFound("there is " + path)},
	}
}

func serve(x *api.Exchange) error {
	text, err := document()
	if err != nil {
		return err
	}
	return x.Send(http.StatusOK, "application/json", int64(len(text)), bytes.NewReader(text))
}
