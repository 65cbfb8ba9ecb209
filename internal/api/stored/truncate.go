package stored

import (
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/api/responses"
	"drayman/internal/core/chat"
)

// truncate drops the oldest items of a request whose prompt was too long, and
// reports whether it dropped any. prompt and limit are in tokens, and are zero
// if the worker did not report them.
func (r *request) truncate(prompt, limit int) bool {
	// The aim is three quarters of the context, which leaves the rest for the reply.
	excess := 0.5
	if prompt > limit && limit > 0 {
		excess = 1 - 0.75*float64(limit)/float64(prompt)
	}
	total := len(r.body.Raw("instructions")) + len(r.body.Raw("tools"))
	for _, item := range r.items {
		total += weight(item)
	}
	shorter := dropOldest(r.items, int(excess*float64(total)))
	if len(shorter) == len(r.items) {
		return false
	}
	r.items = shorter
	r.changed = true
	return true
}

// weight estimates how many bytes an item adds to the prompt. Metadata such as
// ids counts for nothing, and inline media for a fixed amount.
func weight(item []byte) int {
	const perItem, perMedium = 16, 2048
	var of func(gjson.Result) int
	of = func(v gjson.Result) (n int) {
		switch {
		case strings.HasPrefix(v.Str, "data:"):
			return perMedium
		case v.Type != gjson.JSON:
			return len(v.Raw)
		}
		for name, field := range v.ForEach {
			switch name.Str {
			case "id", "call_id", "type", "status", "role", "annotations", "logprobs", "encrypted_content":
			default:
				n += of(field)
			}
		}
		return n
	}
	return perItem + of(gjson.ParseBytes(item))
}

// dropOldest drops items from the start until their weight reaches excess. It
// drops whole exchanges, so that the rest begins with a user message. If that
// is not enough, it drops tool calls after the last user message, each with its
// results. Instructions, the last user message and the last tool call always
// stay.
func dropOldest(items [][]byte, excess int) (kept [][]byte) {
	roles := make([]string, len(items))
	lastUser := -1
	for i, item := range items {
		roles[i] = roleOf(gjson.ParseBytes(item))
		if roles[i] == chat.User {
			lastUser = i
		}
	}
	stays := func(i int) bool { return roles[i] == chat.System || i == lastUser }
	cut := 0
	for i, item := range items {
		beginsTurn := roles[i] == chat.User
		beginsStep := i > max(lastUser, 0) && roles[i] == chat.Assistant && roles[i-1] == chat.ToolRole
		if beginsTurn || beginsStep {
			cut = i
			if excess <= 0 {
				break
			}
		}
		if !stays(i) {
			excess -= weight(item)
		}
	}
	for i, item := range items {
		if i >= cut || stays(i) {
			kept = append(kept, item)
		}
	}
	return kept
}

// roleOf returns the role that an item belongs to. Items that configure the
// conversation count as system messages.
func roleOf(item gjson.Result) string {
	kind, role := responses.ItemType(item), item.Get("role").Str
	switch {
	case role == chat.System || role == chat.Developer || kind == "additional_tools" || kind == "configuration_update":
		return chat.System
	case role == chat.User || kind == "agent_message":
		return chat.User
	case strings.HasSuffix(kind, "_output"):
		return chat.ToolRole
	}
	return chat.Assistant
}
