package pyserver

import (
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/reason"
	"drayman/internal/engine"
)

// A worker would open any path or URL that a request gives as media, on this machine's disk or network. The checks
// here look at every occurrence of a repeated key, since the worker's JSON parser may keep a different one.

// inputFields may have media in them, on the routes of chats, embeddings and rerank.
var inputFields = []string{"messages", "input", "query", "documents"}

// mediaDepth is how far below such a field a part can be: in a list of messages, each with a list as its content.
const mediaDepth = 3

// checkMedia refuses a request that refers to media by path or URL instead of including it. mayFetch allows http and
// https URLs, for a server that the user set up with its own network rules.
func checkMedia(req *engine.Request, mayFetch bool) error {
	body := req.Chat.Body
	if len(body.Bytes()) == 0 {
		body = req.JSON
	}
	for field, value := range body.Fields() {
		if !slices.Contains(inputFields, field) {
			continue
		}
		if key := namedMedia(gjson.ParseBytes(value), mediaDepth, mayFetch); key != "" {
			return engine.Refuse(http.StatusBadRequest, reason.BadRequest,
				"an `%.40s` is an address or a path, which is never opened; send the file itself, as a base64 data: URL", key)
		}
	}
	return nil
}

// namedMedia returns the key of the first media in an input that the worker may not open, or "".
func namedMedia(input gjson.Result, depth int, mayFetch bool) (found string) {
	if input.Type != gjson.JSON || depth < 0 {
		return ""
	}
	isList := input.IsArray()
	input.ForEach(func(key, value gjson.Result) bool {
		switch {
		case isList || key.Str == "content":
			found = namedMedia(value, depth-1, mayFetch)
		case isMediaKey(key.Str) && !mayOpen(value, mayFetch):
			found = key.Str
		}
		return found == ""
	})
	return found
}

func isMediaKey(key string) bool {
	return slices.Contains([]string{"image", "video", "audio"}, strings.TrimSuffix(key, "_url"))
}

// mayOpen judges media that are given as an address, or as an object with a `url`.
func mayOpen(media gjson.Result, mayFetch bool) bool {
	if media.Type == gjson.String {
		remote := strings.HasPrefix(media.Str, "http://") || strings.HasPrefix(media.Str, "https://")
		return strings.HasPrefix(media.Str, "data:") || remote && mayFetch
	}
	allowed := true
	media.ForEach(func(key, value gjson.Result) bool {
		allowed = key.Str != "url" || value.Type == gjson.String && mayOpen(value, mayFetch)
		return allowed
	})
	return allowed
}
