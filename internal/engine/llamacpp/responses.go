package llamacpp

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/engine/rawjson"
)

// numbering adds to the events of /v1/responses the positions that llama-server leaves out. The
// official SDKs need them to put a streamed response together.
type numbering struct {
	events int
	items  []string // ids, in the order in which they were added
}

func (n *numbering) number(data []byte) []byte {
	event, err := rawjson.Parse(data)
	if err != nil {
		return data
	}
	var edits []rawjson.Edit
	supply := func(key string, value int) {
		if event.Raw(key) == nil {
			edits = append(edits, rawjson.Edit{Key: key, Value: strconv.Itoa(value)})
		}
	}
	supply("sequence_number", n.events)
	n.events++

	kind, item := event.Get("type").Str, event.Get("item")
	id := cmp.Or(event.Get("item_id").Str, item.Get("id").Str, item.Get("call_id").Str)
	if kind == "response.output_item.added" {
		n.items = append(n.items, id)
	}
	if len(n.items) > 0 && (id != "" || item.Exists()) {
		index := slices.Index(n.items, id)
		if index < 0 {
			index = len(n.items) - 1
		}
		supply("output_index", index)
	}
	if strings.Contains(kind, "_text.") || strings.Contains(kind, ".content_part.") {
		supply("content_index", 0) // llama-server gives an item one part
	}
	if response, err := rawjson.Parse(event.Raw("response")); err == nil && response.Raw("output") == nil {
		edits = append(edits, rawjson.Edit{Key: "response", Value: string(response.With(rawjson.Edit{Key: "output", Value: "[]"}))})
	}
	return event.With(edits...)
}
