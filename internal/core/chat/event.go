package chat

import (
	"encoding/json"
	"time"

	"drayman/internal/core/client"
	"drayman/internal/text/rawjson"
)

// Kind is the type of an Event.
type Kind int

// A reply is one Start, then for each choice its pieces and one Finish, and last one End. The pieces of
// different choices may be mixed, and so may those of different kinds.
const (
	// Start opens the reply. Its Usage has the prompt's figures, if they are known by then.
	Start Kind = iota
	// Reasoning and Text events carry the next piece of the reasoning or the answer in Event.Text.
	Reasoning
	Text
	// ToolCall opens the call numbered Index, counted from zero, with its ID and Name. Neither is empty.
	ToolCall
	// Arguments carries more of the arguments of call Index in Text.
	Arguments
	// Finish ends a choice with its Reason.
	Finish
	// End closes the reply with its Usage.
	End
	// Note has only Extra, such as how much of the prompt has been read. It may come before Start.
	Note
)

// Reason is why a choice has ended.
type Reason string

// The reasons.
const (
	Stopped  Reason = "stop"
	Length   Reason = "length" // the limit on tokens, or the end of the context
	Called   Reason = "tool_calls"
	Filtered Reason = "content_filter"
)

// Event is one step of a reply.
type Event struct {
	Kind   Kind
	Choice int
	Text   string

	Index    int
	ID, Name string

	Reason Reason
	Stop   string // the stop string that ended the choice, if the worker says
	Full   bool   // the reason is Length because the context is full, if the engine knows

	Usage Usage

	// Logprobs are of the tokens behind this piece, if they were asked for.
	Logprobs []Logprob
	// Extra are the worker's own fields of a chunk, such as `timings`. Only OpenAI's completions show them.
	Extra []rawjson.Edit
}

// Logprob is one token's entry in OpenAI's `logprobs.content`, as the worker wrote it.
type Logprob = json.RawMessage

// Usage counts the tokens and time of a whole reply. What the worker does not tell is zero.
type Usage struct {
	Prompt    int // including Cached
	Cached    int
	Output    int // including Reasoning
	Reasoning int

	Prefill, Decode time.Duration
}

// Reply is a reply's events, gathered.
type Reply struct {
	Choices []Choice
	Usage   Usage
	Extra   []rawjson.Edit // of End
}

// Choice is one answer. Its texts are byte slices so that they can grow in place.
type Choice struct {
	Reasoning, Text []byte
	Calls           []Call
	Logprobs        []Logprob
	Reason          Reason
	Stop            string
	Full            bool

	// Partial has the arguments of Calls while they grow.
	Partial [][]byte
}

// Add takes the next event. The arguments of a choice's calls are filled in at its Finish.
func (r *Reply) Add(e Event) {
	switch e.Kind {
	case Note:
		return
	case Start, End:
		r.Usage, r.Extra = e.Usage, e.Extra
		return
	}
	for len(r.Choices) <= e.Choice {
		r.Choices = append(r.Choices, Choice{})
	}
	r.Choices[e.Choice].Add(e)
}

// Add takes the choice's next event.
func (c *Choice) Add(e Event) {
	c.Logprobs = append(c.Logprobs, e.Logprobs...)
	switch e.Kind {
	case Reasoning:
		c.Reasoning = append(c.Reasoning, e.Text...)
	case Text:
		c.Text = append(c.Text, e.Text...)
	case ToolCall:
		c.Calls, c.Partial = append(c.Calls, Call{ID: e.ID, Name: e.Name}), append(c.Partial, nil)
	case Arguments:
		c.Partial[e.Index] = append(c.Partial[e.Index], e.Text...)
	case Finish:
		c.Reason, c.Stop, c.Full = e.Reason, e.Stop, e.Full
		for i := range c.Calls {
			c.Calls[i].Arguments = string(c.Partial[i])
		}
	}
}

// Encoder writes one reply in a wire format. It is used either for a stream or for Whole, and calls never overlap.
type Encoder interface {
	// Encode returns what a stream sends for an event. That may be nothing.
	Encode(Event) []client.Event
	// KeepAlive returns events that say nothing new, for clients that give up on a stream which has had only
	// comments for some minutes. It may be called before Start, and at any point up to End.
	KeepAlive() []client.Event
	// Whole returns the JSON body of a reply that is not streamed.
	Whole(Reply) ([]byte, error)
}

// Decoder reads a request of a wire format, and returns the encoder of its reply, in which the model has the
// given name. Its errors are *reason.Error.
type Decoder func(body rawjson.Object, model string) (Request, Encoder, error)
