package messages

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
)

// say returns a text as content. An empty text is no content.
func say(text string) chat.Content {
	if text == "" {
		return nil
	}
	return chat.TextContent(text)
}

// content converts a block to text and images. If essential is set, a block
// that the model cannot read fails the request.
func (d *decoder) content(block *object, essential bool) chat.Content {
	switch kind := block.field("type").name(); kind {
	case "text":
		return say(block.field("text").text())
	case "image":
		return d.image(block, essential)
	case "document":
		return d.document(block, essential)
	case "search_result":
		return d.titled(block, "search_result", d.inner(block.field("content"), essential), "title", "source")
	case "tool_reference":
		name := block.field("tool_name").name()
		d.tools.load(name)
		return chat.TextContent("The tool " + name + " can now be called.")
	case "tool_addition", "tool_removal":
		d.tools.change(block)
		return nil
	case "container_upload":
		return d.unreadable(block, essential, kind, "a file for a hosted container", "send its text in a document block")
	case "redacted_thinking", "fallback", "mcp_tool_listing": // these mean something only to the service that wrote them
		return nil
	case "thinking", "tool_use", "compaction":
		block.refuse("is a %q block, which belongs in an assistant message", kind)
		return nil
	case "tool_result":
		block.refuse(`is a "tool_result" block, which belongs directly in a user message`)
		return nil
	case "server_tool_use", "mcp_tool_use":
		return chat.TextContent("[Called " + block.field("name").text() + " with " + block.field("input").compact() + "]")
	case "browser_state":
		return d.record(kind, block.json())
	default:
		if strings.HasSuffix(kind, "_tool_result") { // of a hosted tool
			return d.record(kind, block.json())
		}
		return d.unreadable(block, essential, kind, "a block of an unknown type", "send text, an image or a document")
	}
}

// unreadable handles a block that the model cannot read. An essential one fails
// the request, and any other is replaced by a note to the model.
func (d *decoder) unreadable(block *object, essential bool, name, what, advice string) chat.Content {
	if essential {
		block.refuse("(%.60s) is %s, which the model cannot be shown; %s", name, what, advice)
	}
	d.ignore("content." + name)
	return chat.TextContent("[Left out, because it cannot be read here: " + what + ".]")
}

func (d *decoder) image(block *object, essential bool) chat.Content {
	const advice = "drayman fetches nothing, so send its bytes in a base64 source"
	source := block.field("source").object()
	block.ignoreRest("image.")
	switch source.field("type").oneOf("base64", "url", "file") {
	case "base64":
		kind := source.field("media_type")
		if !strings.HasPrefix(kind.text(), "image/") {
			kind.refuse("must be the type of an image, such as image/png")
		}
		return chat.Content{{Image: "data:" + kind.text() + ";base64," + source.field("data").name()}}
	case "url":
		url := source.field("url").name()
		if head, _, found := strings.Cut(url, ";base64,"); found && strings.HasPrefix(head, "data:image/") {
			return chat.Content{{Image: url}}
		}
		return d.unreadable(block, essential, "image.url", "an image given by its URL", advice)
	}
	return d.unreadable(block, essential, "image.file", "an image given by a file id", advice)
}

func (d *decoder) document(block *object, essential bool) chat.Content {
	const advice = "send its text in a text source, or its pages as images"
	var body chat.Content
	source := block.field("source").object()
	switch source.field("type").oneOf("text", "content", "base64", "url", "file") {
	case "text":
		body = say(source.field("data").text())
	case "content":
		body = d.inner(source.field("content"), essential)
	case "base64":
		body = d.unreadable(block, essential, "document.pdf", "a PDF document", advice)
	case "url":
		body = d.unreadable(block, essential, "document.url", "a document given by its URL", advice)
	case "file":
		body = d.unreadable(block, essential, "document.file", "a document given by a file id", advice)
	}
	return d.titled(block, "document", body, "title", "context")
}

// inner reads the content of a document or a search result, which nests no further.
func (d *decoder) inner(v value, essential bool) (content chat.Content) {
	for _, block := range blocks(v) {
		if block.field("type").oneOf("text", "image") != "" {
			content = append(content, d.content(block, essential)...)
		}
	}
	return content
}

// titled wraps a document or search result in XML-style tags, with the named
// fields of its block at the top.
func (d *decoder) titled(block *object, tag string, body chat.Content, keys ...string) chat.Content {
	if block.field("citations").object().field("enabled").flag() {
		d.ignore("citations")
	}
	head := chat.TextContent("<" + tag + ">")
	for _, key := range keys {
		if text := block.field(key).text(); text != "" {
			head = append(head, chat.Part{Text: key + ": " + text})
		}
	}
	return slices.Concat(head, body, chat.TextContent("</"+tag+">"))
}

// maxRecordDepth limits nesting, because each level parses the text below it
// again. No known result is this deep.
const maxRecordDepth = 8

// record renders the result of a tool that Anthropic's service ran, one value
// to a line. It walks the JSON generically, because there are many kinds of
// result and new ones appear. Ids and binary or encrypted data are left out.
func (d *decoder) record(tag string, result gjson.Result) chat.Content {
	lines := []string{"<" + tag + ">"}
	var walk func(key string, v gjson.Result, depth int)
	walk = func(key string, v gjson.Result, depth int) {
		switch {
		case slices.Contains([]string{"type", "tool_use_id", "cache_control", "caller", "citations"}, key):
		case strings.HasPrefix(key, "encrypted_"), v.Type == gjson.Null, depth > maxRecordDepth:
		case v.IsObject() && v.Get("type").Str == "base64":
		case v.IsObject() || v.IsArray():
			v.ForEach(func(k, inner gjson.Result) bool {
				walk(k.Str, inner, depth+1) // a list's elements have no key
				return true
			})
		default:
			if key == "tool_name" { // a tool that a hosted search found
				d.tools.load(v.Str)
			}
			lines = append(lines, strings.TrimPrefix(key+": "+v.String(), ": "))
		}
	}
	walk("", result, 0)
	return chat.TextContent(strings.Join(append(lines, "</"+tag+">"), "\n"))
}
