package api

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"drayman/internal/core/reason"
)

// KeyVar names the variable that holds the API key for a server that a command reaches by its URL.
const KeyVar = "DRAYMAN_API_KEY"

// ReadRefusal turns a server's error reply into an error for drayman's own
// commands. That is a *reason.Error if the reply contains one.
func ReadRefusal(address string, resp *http.Response) error {
	var refusal struct{ Error *reason.Error }
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 1<<20)) // a truncated body fails to parse below
	if bytes.HasPrefix(body, []byte("Client sent an HTTP request to an HTTPS server")) {
		return fmt.Errorf("%s speaks TLS; write https://", address)
	}
	if json.Unmarshal(body, &refusal) != nil || refusal.Error == nil {
		return fmt.Errorf("%s answered %s, and not as drayman would; check the address", address, resp.Status)
	}
	if resp.StatusCode == http.StatusUnauthorized {
		return reason.New(refusal.Error.Code, "the server wants an API key, with `scope: admin` for anything but its own jobs; put one in %s", KeyVar)
	}
	return refusal.Error
}
