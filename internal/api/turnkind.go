package api

import (
	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/gjson"

	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// turnKind hashes what a request shows, besides its size, of how long its reply will be: the route, who spoke
// last, whether tools are offered, and the settings that make a model think or keep to a format.
func turnKind(route engine.Route, body rawjson.Object) uint32 {
	hash := xxhash.New()
	add := func(text string) { _, _ = hash.WriteString(text + "\x00") }
	add(string(route))
	var last []byte
	body.Elements("messages", func(message []byte) { last = message })
	add(gjson.GetBytes(last, "role").Str)
	if len(body.Raw("tools")) > len("null") {
		add("tools")
	}
	add(body.Get("response_format").Get("type").Str)
	add(body.Get("reasoning_effort").Str)
	add(body.Get("chat_template_kwargs").Get("enable_thinking").Raw)
	return uint32(hash.Sum64())
}
