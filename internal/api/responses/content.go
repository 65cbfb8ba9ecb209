package responses

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
)

// readContent reads a string or a list of parts. Only data inside the request is taken: a worker that was given
// an address or a path would fetch it.
func (d *decoder) readContent(v value) (content chat.Content) {
	if v.json.Type == gjson.String {
		return chat.TextContent(v.text())
	}
	if !v.is(v.json.IsArray(), "a string or a list of parts") {
		return nil
	}
	for _, part := range v.list() {
		switch kind := part.field("type").required(); kind {
		case "input_text", "output_text", "text", "summary_text", "reasoning_text":
			content = append(content, chat.Part{Text: part.field("text").text()})
		case "refusal":
			content = append(content, chat.Part{Text: part.field("refusal").text()})
		case "input_image", "computer_screenshot":
			if detail := part.field("detail").text(); detail != "" && detail != "auto" {
				d.ignore("input.input_image.detail")
			}
			content = append(content, readImage(part))
		case "input_audio":
			content = append(content, readAudio(part))
		case "input_file":
			content = append(content, readFile(part))
		case "encrypted_content":
			d.ignore("input.encrypted_content")
		default:
			part.field("type").refuse("is %.60q; use input_text, input_image, input_file, input_audio or output_text", kind)
		}
	}
	return content
}

func readImage(part value) chat.Part {
	address := part.field("image_url")
	if address.json.IsObject() { // as chat completions have it
		address = address.field("url")
	}
	if id := part.field("file_id"); id.present() && !address.present() {
		id.refuse("is not supported; send the image in `image_url`, as a data: URL")
	}
	image := address.required()
	if !strings.HasPrefix(image, "data:") {
		address.refuse("must be a data: URL, because drayman fetches no address and reads no path; send the image itself in base64")
	}
	return chat.Part{Image: image}
}

func readAudio(part value) chat.Part {
	var audio chat.Audio
	data := part.field("audio_url") // Codex's form
	if data.present() {
		mediaType, encoded, _ := strings.Cut(data.text(), ";base64,")
		audio = chat.Audio{Data: encoded, Format: "wav"}
		if mediaType == "data:audio/mpeg" || mediaType == "data:audio/mp3" {
			audio.Format = "mp3"
		}
	} else {
		data = part.field("input_audio").field("data")
		audio = chat.Audio{Data: data.text(), Format: part.field("input_audio").field("format").required()}
	}
	if _, err := base64.StdEncoding.DecodeString(audio.Data); err != nil || audio.Data == "" {
		data.refuse("must hold the sound itself in base64, because drayman fetches no address and reads no path")
	}
	return chat.Part{Audio: &audio}
}

// readFile reads an input_file part, which must be text or an image.
func readFile(part value) chat.Part {
	data := part.field("file_data")
	for _, name := range []string{"file_url", "file_id"} {
		if v := part.field(name); v.present() && !data.present() {
			v.refuse("is not supported, because drayman fetches no file; send its content in `file_data`")
		}
	}
	encoded := data.required()
	if strings.HasPrefix(encoded, "data:image/") {
		return chat.Part{Image: encoded}
	}
	text, ok := decodeFile(encoded)
	if !ok {
		data.refuse("must be base64, or a data: URL")
	}
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 || bytes.HasPrefix(text, []byte("%PDF-")) {
		data.refuse("is neither UTF-8 text nor an image, and the model can read nothing else; send its text, or its pages as images")
	}
	return chat.Part{Text: "File " + cmp.Or(part.field("filename").text(), "without a name") + ":\n" + string(text)}
}

func decodeFile(encoded string) (content []byte, ok bool) {
	if header, rest, _ := strings.Cut(encoded, ","); strings.HasPrefix(header, "data:") {
		if !strings.HasSuffix(header, ";base64") {
			text, err := url.PathUnescape(rest)
			return []byte(text), err == nil
		}
		encoded = rest
	}
	content, err := base64.StdEncoding.DecodeString(encoded)
	return content, err == nil
}
