package ollama

import (
	"cmp"
	"slices"

	"github.com/tidwall/gjson"

	"drayman/internal/core/chat"
	"drayman/internal/text/rawjson"
)

// plainEvents parses two forms that chat.Reader does not, because only routes
// for raw prompts send them: the chunks of llama-server's /infill, and the log
// probabilities of OpenAI's text completions.
func plainEvents(chunk rawjson.Object) (events []chat.Event) {
	text := chat.Event{Kind: chat.Text, Text: chunk.Get("content").Str, Logprobs: completionLogprobs(chunk.Get("choices").Get("0.logprobs"))}
	for _, token := range chunk.Get("completion_probabilities").Array() {
		text.Logprobs = append(text.Logprobs, chat.Logprob(token.Raw))
	}
	if text.Text != "" || len(text.Logprobs) > 0 {
		events = append(events, text)
	}
	switch chunk.Get("stop_type").Str {
	case "":
		return events
	case "limit":
		return append(events, chat.Event{Kind: chat.Finish, Reason: chat.Length})
	}
	return append(events, chat.Event{Kind: chat.Finish, Reason: chat.Stopped})
}

// completionLogprobs turns three lists, each with an entry for every token, into one entry for each token.
func completionLogprobs(lists gjson.Result) (entries []chat.Logprob) {
	chosen, candidates := lists.Get("token_logprobs").Array(), lists.Get("top_logprobs").Array()
	tokens := lists.Get("tokens").Array()
	for i := range min(len(tokens), len(chosen)) {
		entry := logprob{Token: tokens[i].Str, Logprob: chosen[i].Num}
		if i < len(candidates) && candidates[i].IsObject() {
			for token, value := range candidates[i].ForEach {
				entry.Top = append(entry.Top, logprob{Token: token.Str, Logprob: value.Num})
			}
		}
		slices.SortStableFunc(entry.Top, func(a, b logprob) int { return cmp.Compare(b.Logprob, a.Logprob) })
		entries = append(entries, chat.Marshal(entry))
	}
	return entries
}
