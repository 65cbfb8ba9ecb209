package textfile

import "bytes"

// TitleLines is how many lines may stand above a file's content.
const TitleLines = 20

// unfenced empties the two lines of a Markdown code block that encloses all of the text.
func unfenced(text []byte) []byte {
	const fence = "```"
	inner := bytes.TrimSpace(text)
	if !bytes.HasPrefix(inner, []byte(fence)) || !bytes.HasSuffix(inner, []byte("\n"+fence)) {
		return text
	}
	return blankTo(text[:bytes.LastIndex(text, []byte(fence))], bytes.Index(text, []byte(fence))+bytes.IndexByte(inner, '\n'))
}

// Untitled empties the lines, such as a heading or a shell's prompt, above the first that has one of the
// marks. The others keep their numbers.
func Untitled(text []byte, marks string) []byte {
	start := bytes.LastIndexByte(text[:max(bytes.IndexAny(text, marks), 0)], '\n') + 1
	if title := bytes.TrimSpace(text[:start]); len(title) == 0 || bytes.Count(title, []byte("\n")) >= TitleLines {
		return text
	}
	return blankTo(text, start)
}

// UntitledJSON is Untitled for a file that holds one JSON object.
func UntitledJSON(text []byte) []byte {
	if rest := Untitled(text, `{}["`); bytes.HasPrefix(bytes.TrimSpace(rest), []byte("{")) {
		return rest
	}
	return text
}

// blankTo keeps only the line feeds of what comes before an offset.
func blankTo(text []byte, offset int) []byte {
	return append(bytes.Repeat([]byte("\n"), bytes.Count(text[:offset], []byte("\n"))), text[offset:]...)
}
