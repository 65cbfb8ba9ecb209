package api

import (
	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/gjson"

	"drayman/internal/engine"
	"drayman/internal/text/rawjson"
)

// turnKind hashes the features of a request, apart from its size, that predict
// the length of its reply: the route, the role of the last message, whether
// tools are offered, and the settings for reasoning and output format.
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
