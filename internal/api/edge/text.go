package edge

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"drayman/internal/core/launch"
	"drayman/internal/engine"
	"drayman/internal/serve/estimate"
	"drayman/internal/text/language"
)

var (
	chatOp     = &operation{"answer", "Continues a chat", launch.Chat, engine.Chat, nil, prepareChat}
	askOp      = &operation{"answer", "Answers a question from the passages given", launch.Chat, engine.Chat, []string{"contexts", "query"}, prepareAsk}
	summaryOp  = &operation{"document", "Summarizes a text, in stages if it is long", launch.Chat, engine.Chat, []string{"text"}, prepareSummary}
	templateOp = &operation{"answer", "Fills in a prompt from the request's fields", launch.Chat, engine.Chat, nil, prepareTemplate}
)

const (
	usualProfile = "normal_answer"
	// maxSummaryRounds stops a summary whose model does not shorten its input.
	maxSummaryRounds = 8
)

// noThinking turns reasoning off, because the contract's token limits are too
// low for both reasoning and an answer.
var noThinking = object{"enable_thinking": false}

// wording is a task's system prompt and prompt template. The defaults come in
// English and (under true) Chinese, because a small model tends to answer in
// the language of its instructions.
type wording struct{ system, prompt string }

var (
	askWords = map[bool]wording{
		false: {"Answer the question from the passages alone, briefly and in the language of the question. If they do not hold the answer, say so.",
			"Passages:\n{{contexts}}\n\nQuestion: {{query}}"},
		true: {"请只根据给出的资料简要回答问题。如果资料中没有答案，请直接说明。", "资料：\n{{contexts}}\n\n问题：{{query}}"},
	}
	summaryWords = map[bool]wording{
		false: {"Summarize the text in its own language. Keep its names, numbers and conclusions, and add nothing.", "Text:\n{{text}}\n\nSummary:"},
		true:  {"请概括下面的文本，保留其中的名称、数字和结论，不要添加内容。", "文本：\n{{text}}\n\n摘要："},
	}
)

func (t task) words(usual wording) wording {
	return wording{cmp.Or(t.system, usual.system), cmp.Or(t.prompt, usual.prompt)}
}

var blank = regexp.MustCompile(`\{\{\s*(\w+)\s*\}\}`)

func blanksOf(template string) []string {
	var found []string
	for _, match := range blank.FindAllStringSubmatch(template, -1) {
		found = append(found, match[1])
	}
	return found
}

// fill replaces a template's {{placeholders}}. It makes one pass, so a value
// that looks like a placeholder is left as it is.
func fill(template string, values map[string]string) string {
	return blank.ReplaceAllStringFunc(template, func(match string) string { return values[blank.FindStringSubmatch(match)[1]] })
}

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

type passage struct{ Text, Title string }

func (r *request) outputLimit() int {
	return cmp.Or(r.MaxOutputTokens, r.AnswerBudget.MaxOutputTokens, r.task.output)
}

// withSystem puts the task's system prompt, if it has one, before the messages.
func (r *request) withSystem(messages ...any) []any {
	if r.task.system == "" {
		return messages
	}
	return append([]any{message{"system", r.task.system}}, messages...)
}

// generate makes a chat completion call, and returns the reply and its text. A
// reply without text is an error.
func generate[M any](r *runner, messages []M, limit int) (reply json.RawMessage, text string, err error) {
	request := object{"messages": messages, "max_tokens": limit}
	if r.Temperature != nil {
		request["temperature"] = *r.Temperature
	}
	if r.onLlama() {
		request["chat_template_kwargs"] = noThinking
	}
	got, err := r.post(engine.Chat, request)
	if err != nil {
		return nil, "", err
	}
	completion := gjson.ParseBytes(got.Body)
	r.prefix, _ = json.Marshal(messages[:len(messages)-1]) // they were encoded a moment ago
	r.limit, r.finish, r.generation = limit, cmp.Or(completion.Get("choices.0.finish_reason").Str, r.finish), r.service.generations.Add(1)
	r.prefill += float(completion.Get("timings.prompt_ms").Float())
	r.decode += float(completion.Get("timings.predicted_ms").Float())
	text = completion.Get("choices.0.message.content").Str
	if strings.TrimSpace(text) == "" {
		return nil, "", r.badReply("has no text; allow more than %d output tokens, or use a model that answers without thinking first", limit)
	}
	return got.Body, text, nil
}

// oneCall returns work that sends the messages unchanged in a single call.
func (r *request) oneCall(size int, messages []any) work {
	return work{size: size, output: r.outputLimit(), run: func(run *runner) (any, error) {
		run.profile = cmp.Or(r.AnswerProfile, usualProfile)
		reply, _, err := generate(run, messages, r.outputLimit())
		return reply, err
	}}
}

func prepareChat(r *request) (work, error) {
	var messages []any
	for _, m := range r.Messages {
		messages = append(messages, m)
	}
	if text := cmp.Or(r.Prompt, r.Query); messages == nil && text != "" {
		messages = []any{message{"user", text}}
	} else if messages == nil {
		return work{}, invalid(`%s needs "messages", a list of objects with "role" and "content"`, r.task.name)
	}
	return r.oneCall(estimate.Rough(len(r.body)), r.withSystem(messages...)), nil
}

func prepareTemplate(r *request) (work, error) {
	values := map[string]string{}
	for _, name := range blanksOf(r.task.prompt) {
		value := gjson.GetBytes(r.body, name)
		if value.Type == gjson.Null {
			return work{}, invalid("%s needs the field %q", r.task.name, name)
		}
		values[name] = value.String()
	}
	prompt := fill(r.task.prompt, values)
	return r.oneCall(estimate.Rough(len(prompt)), r.withSystem(message{"user", prompt})), nil
}

// evidence joins the passages that have text into a numbered list.
func evidence(passages []passage) string {
	var all []string
	for _, p := range passages {
		if strings.TrimSpace(p.Text) != "" {
			all = append(all, fmt.Sprintf("[%d] %s", len(all)+1, strings.TrimSpace(p.Title+"\n"+p.Text)))
		}
	}
	return strings.Join(all, "\n\n")
}

// recent returns the latest messages that fit in room bytes. They alternate,
// from a user message to an assistant message, as chat templates require.
func recent(history []message, room int) (kept []message, size int) {
	want := "assistant"
	for _, m := range slices.Backward(history) {
		if m.Role != want {
			continue
		} else if size+len(m.Content) > room {
			break
		}
		kept, size = append(kept, m), size+len(m.Content)
		want = map[string]string{"assistant": "user", "user": "assistant"}[want]
	}
	if len(kept)%2 == 1 {
		kept, size = kept[:len(kept)-1], size-len(kept[len(kept)-1].Content)
	}
	slices.Reverse(kept)
	return kept, size
}

func prepareAsk(r *request) (work, error) {
	if strings.TrimSpace(r.Query) == "" {
		return work{}, invalid(`%s needs a "query", and "contexts" with the passages to answer it from`, r.task.name)
	}
	passages, words := evidence(r.Contexts), r.task.words(askWords[language.Chinese(r.Query)])
	_, past := recent(r.History, len(r.body))
	whole := len(passages) + past
	build := func(room int) []message {
		// The passages have priority, but the history may always use a quarter of
		// the room.
		history, used := recent(r.History, max(room-len(passages), room/4))
		prompt := fill(words.prompt, map[string]string{"contexts": cut(passages, room-used), "query": r.Query})
		return slices.Concat([]message{{"system", words.system}}, history, []message{{"user", prompt}})
	}
	size := min(estimate.Rough(whole+len(r.Query)+len(words.system)), r.task.context)
	return work{size: size, output: r.outputLimit(), refused: passages == "", run: func(run *runner) (any, error) {
		if passages == "" {
			return nil, engine.Refuse(http.StatusBadRequest, noEvidence, `the question came without a passage to answer it from; send some in "contexts"`)
		}
		budget, limit := run.budget(true) // the client has sized its passages by the model's context
		room, err := run.fit(budget, whole, build)
		if err != nil {
			return nil, err
		} else if room < whole {
			run.cut = "context"
		}
		run.profile = cmp.Or(r.AnswerProfile, r.AnswerBudget.Profile, usualProfile)
		reply, _, err := generate(run, build(room), limit)
		return reply, err
	}}, nil
}

func prepareSummary(r *request) (work, error) {
	if strings.TrimSpace(r.Text) == "" {
		return work{}, invalid(`%s needs a "text"`, r.task.name)
	}
	return work{size: estimate.Rough(len(r.Text)), output: r.outputLimit(), run: (*runner).summarize}, nil
}

// summarize splits a text that does not fit in the context, summarizes each
// piece, and repeats that on the joined summaries until they fit.
func (r *runner) summarize() (any, error) {
	words := r.task.words(summaryWords[language.Chinese(r.Text)])
	budget, limit := r.budget(false)
	text := r.Text
	for range maxSummaryRounds {
		var notes []string
		for rest := text; rest != ""; {
			build := func(room int) []message {
				return []message{{"system", words.system}, {"user", fill(words.prompt, map[string]string{"text": cut(rest, room)})}}
			}
			room, err := r.fit(budget, len(rest), build)
			if err != nil {
				return nil, err
			}
			if room == len(text) {
				reply, _, err := generate(r, build(room), limit)
				return reply, err
			}
			_, note, err := generate(r, build(room), max(min(limit, budget/6), 1))
			if err != nil {
				return nil, err
			}
			notes, rest = append(notes, strings.TrimSpace(note)), strings.TrimSpace(rest[len(cut(rest, room)):])
		}
		text = strings.Join(notes, "\n\n")
	}
	return nil, tooLong(budget)
}
