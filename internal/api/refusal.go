package api

import (
	"encoding/json"
	"net/http"

	"drayman/internal/reason"
)

// KeyVar names the variable that holds the API key for a server that a command reaches by its URL.
const KeyVar = "DRAYMAN_API_KEY"

// ReadRefusal is for drayman's own commands. It returns the reason in a server's error reply.
func ReadRefusal(resp *http.Response) *reason.Error {
	var refusal struct{ Error *reason.Error }
	if json.NewDecoder(resp.Body).Decode(&refusal) != nil || refusal.Error == nil {
		return reason.New(reason.Internal, "%s://%s answered %s, and not as drayman would; check the address", resp.Request.URL.Scheme, resp.Request.URL.Host, resp.Status)
	}
	if resp.StatusCode == http.StatusUnauthorized {
		return reason.New(refusal.Error.Code, "the server wants an API key, with `scope: admin` for anything but its own jobs; put one in %s", KeyVar)
	}
	return refusal.Error
}
