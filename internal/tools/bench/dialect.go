package bench

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

// Dialect is a server's reply format.
type Dialect int

// The dialects.
const (
	OpenAI   Dialect = iota // chat and text completions, with vLLM's token ids if they are there
	SGLang                  // of /generate
	LlamaCpp                // of /completion
)

// take parses a complete reply or one chunk, and reports whether it had any
// output. holder is the field with the text: "message" or "delta".
func (c *call) take(data []byte, holder string) (generated bool, err error) {
	reply := gjson.ParseBytes(data)
	if !json.Valid(data) || reply.Get("error").Type != gjson.Null {
		return false, fmt.Errorf("error in a 200 reply: %s", Complaint(data))
	}
	delivered, bytes := c.Delivered, c.bytes
	switch c.Dialect {
	case SGLang:
		c.takeSGLang(reply)
	case LlamaCpp:
		c.takeLlamaCpp(reply)
	default:
		c.takeOpenAI(reply, holder)
	}
	if c.Finish == "abort" || c.Finish == "error" {
		how := fmt.Sprintf("%q %s", c.Finish, Complaint([]byte(reply.Get("meta_info.finish_reason.message").Str)))
		return false, fmt.Errorf("error in a 200 reply: it ended with %s", strings.TrimSpace(how))
	}
	return c.Delivered > delivered || c.bytes > bytes, nil
}

func (c *call) takeOpenAI(reply gjson.Result, holder string) {
	if !reply.Get("prompt_progress").Exists() {
		c.takeTimings(reply.Get("timings"))
	}
	if usage := reply.Get("usage"); usage.IsObject() {
		c.Prompt, c.Output = int(usage.Get("prompt_tokens").Int()), int(usage.Get("completion_tokens").Int())
		c.takeCached(usage.Get("prompt_tokens_details.cached_tokens"))
		c.thought = int(usage.Get("completion_tokens_details.reasoning_tokens").Int())
	}
	choice := reply.Get("choices.0")
	c.Finish = cmp.Or(choice.Get("finish_reason").Str, c.Finish)
	c.Delivered += int(choice.Get("token_ids.#").Int())
	part := choice.Get(holder)
	text := cmp.Or(part.Get("content").Str, choice.Get("text").Str)
	c.text.WriteString(text)
	c.bytes += len(text) + len(cmp.Or(part.Get("reasoning_content").Str, part.Get("reasoning").Str, part.Get("tool_calls.0").Raw))
}

func (c *call) takeSGLang(reply gjson.Result) {
	meta := reply.Get("meta_info")
	c.Prompt, c.Output = int(meta.Get("prompt_tokens").Int()), int(meta.Get("completion_tokens").Int())
	c.takeCached(meta.Get("cached_tokens"))
	c.Delivered = max(c.Delivered, c.Output)
	finish := meta.Get("finish_reason")
	c.Finish = cmp.Or(finish.Get("type").Str, finish.Str, c.Finish)
	// Each frame repeats the text so far, unless the server was told to stream only what is new.
	text := strings.TrimPrefix(reply.Get("text").Str, c.text.String())
	c.text.WriteString(text)
	c.bytes += len(text)
}

func (c *call) takeLlamaCpp(reply gjson.Result) {
	if reply.Get("prompt_progress").Exists() {
		return // its counts are left over from the slot's previous request
	}
	// The running count includes tokens that were held back as part of a character.
	c.Prompt, c.Output = int(reply.Get("tokens_evaluated").Int()), int(reply.Get("tokens_predicted").Int())
	c.Delivered = max(c.Delivered, c.Output)
	c.text.WriteString(reply.Get("content").Str)
	if !reply.Get("stop").Bool() {
		return
	}
	c.Finish = "stop"
	if reply.Get("stop_type").Str == "limit" {
		c.Finish = "length"
	}
	c.takeTimings(reply.Get("timings"))
}

// takeTimings reads llama-server's own timings of a request.
func (c *call) takeTimings(timings gjson.Result) {
	if !timings.IsObject() {
		return
	}
	c.OwnPrefill, c.OwnDecode = timings.Get("prompt_ms").Float(), timings.Get("predicted_ms").Float()
	c.takeCached(timings.Get("cache_n"))
	c.Prompt = cmp.Or(c.Prompt, int(timings.Get("cache_n").Int()+timings.Get("prompt_n").Int()))
	c.Output = max(c.Output, int(timings.Get("predicted_n").Int()))
}

func (c *call) takeCached(count gjson.Result) {
	if count.Type == gjson.Number {
		c.Cached = new(int(count.Int()))
	}
}
