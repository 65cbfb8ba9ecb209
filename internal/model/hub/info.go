package hub

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strconv"
	"time"
)

// Info is what a hub says of a model without opening its files. What it does not say is zero.
type Info struct {
	Hub        Name      `json:"hub,omitempty"`
	Repo       string    `json:"repo,omitempty"`
	Commit     string    `json:"commit,omitempty"` // ModelScope's searches give none
	Task       string    `json:"task,omitempty"`   // such as text-generation
	Library    string    `json:"library,omitempty"`
	Tags       []string  `json:"tags,omitempty"`
	Gated      bool      `json:"gated,omitempty"`
	Created    time.Time `json:"created,omitzero"`
	Modified   time.Time `json:"modified,omitzero"`
	Downloads  int64     `json:"downloads,omitempty"`
	Parameters int64     `json:"parameters,omitempty"`
	Bytes      int64     `json:"bytes,omitempty"` // of the whole repository; only ModelScope says
}

// Source names the model's default branch.
func (i Info) Source() Source { return Source{Hub: i.Hub, Repo: i.Repo} }

// entry is a model in a reply of either hub. Publishers write some of it, so no field's type is relied on.
type entry struct {
	ID, SHA, Gated, Downloads, Params loose
	Tags, Tasks                       words

	Task              loose `json:"pipeline_tag"`
	Library           loose `json:"library_name"`
	Created           loose `json:"createdAt"`
	Modified          loose `json:"lastModified"`
	Safetensors, GGUF total

	ScopeCreated  loose `json:"created_at"`
	ScopeModified loose `json:"last_modified"`
	FileSize      loose `json:"file_size"`
}

func (e entry) info(hub Name) Info {
	return Info{
		Hub: hub, Repo: string(e.ID), Commit: hexOf(string(e.SHA), 40),
		Task: cmp.Or(string(e.Task), cmp.Or(e.Tasks...)), Library: string(e.Library), Tags: e.Tags,
		Gated:   e.Gated != "" && e.Gated != "false" && e.Gated != "0", // or else true, "auto" or "manual"
		Created: cmp.Or(e.Created, e.ScopeCreated).time(), Modified: cmp.Or(e.Modified, e.ScopeModified).time(),
		Downloads: e.Downloads.number(), Bytes: e.FileSize.number(),
		Parameters: cmp.Or(int64(e.Safetensors), int64(e.GGUF), e.Params.number()),
	}
}

// loose is the text of a JSON string, number or boolean, and empty for anything else.
type loose string

func (l *loose) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, (*string)(l))
	}
	if !bytes.ContainsAny(data[:1], "{[n") {
		*l = loose(data)
	}
	return nil
}

func (l loose) number() int64 {
	if n, err := strconv.ParseFloat(string(l), 64); err == nil && n > 0 && n < 1<<62 {
		return int64(n)
	}
	return 0
}

func (l loose) time() time.Time {
	at, err := time.Parse(time.RFC3339, string(l))
	if seconds := l.number(); err != nil && seconds > 0 && seconds < 1<<35 {
		at = time.Unix(seconds, 0)
	}
	return at.UTC()
}

// words is the texts in a JSON list.
type words []string

func (w *words) UnmarshalJSON(data []byte) error {
	const most = 200
	var list []loose
	_ = json.Unmarshal(data, &list) // what is not a list has none
	for _, word := range list {
		if word != "" && len(word) <= most && len(*w) < most {
			*w = append(*w, string(word))
		}
	}
	return nil
}

// total is the field of that name in a JSON object.
type total int64

func (t *total) UnmarshalJSON(data []byte) error {
	var counts struct{ Total loose }
	_ = json.Unmarshal(data, &counts) // what is not an object has none
	*t = total(counts.Total.number())
	return nil
}
