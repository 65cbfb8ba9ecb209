package e2e

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"drayman/internal/sys/sleep"
	"drayman/internal/test/testkit/scripted"
)

const (
	vanished     = "vanished"
	chatPath     = "/v1/chat/completions"
	formBoundary = "boundary"
)

type soakKind struct {
	name   string
	weight int
	send   func(*visitor) (outcome string)
}

var soakKinds = []soakKind{
	{"chat", 6, func(v *visitor) string { return v.scriptedChat(v.pick("a", "b", "tools", "extra", "mapped"), false) }},
	{"chat, streamed", 6, func(v *visitor) string { return v.scriptedChat(v.pick("a", "b", "tools", "extra", "mapped"), true) }},
	{"chat, with a deadline", 2, func(v *visitor) string {
		v.header = header{"X-Drayman-Deadline": v.pick("1ms", "300ms", "2s", "1m")}
		return v.scriptedChat(v.pick("a", "b"), v.oneIn(2))
	}},
	{"llama chat", 3, func(v *visitor) string { return v.llamaText(chatPath, "messages", `"finish_reason":"length"`) }},
	{"llama completion", 1, func(v *visitor) string { return v.llamaText("/v1/completions", "prompt", `"finish_reason":"length"`) }},
	{"llama, cut into", 1, (*visitor).cutInto},
	{"llama, long prompt", 2, (*visitor).longPrompt},
	{"llama /completion", 1, func(v *visitor) string { return v.llamaText("/completion", "prompt", `"stop":true`) }},
	{"llama /tokenize", 1, func(v *visitor) string {
		return v.ask("/tokenize", object{"model": "x", "content": "Hello"}, `"tokens"`)
	}},
	{"llama /upstream", 1, func(v *visitor) string { return v.look("/upstream/x/props", "total_slots") }},
	{"Anthropic", 1, func(v *visitor) string {
		return v.llamaText("/v1/messages", "messages", `"stop_reason":"max_tokens"`)
	}},
	{"Responses", 1, func(v *visitor) string { return v.llamaText("/v1/responses", "input", `"output_tokens"`) }},
	{"Ollama", 2, func(v *visitor) string {
		body := object{"model": v.classed(v.pick("a", "x")), "messages": turns("Hello"), "stream": v.oneIn(2), "options": object{"num_predict": 8}}
		return v.ask("/api/chat", body, `"done":true`)
	}},
	{"embeddings", 3, func(v *visitor) string {
		body := object{"model": v.classed(v.pick("tools", "vectors")), "input": []string{"one", "two", "three"}}
		return v.ask(v.pick("/v1/embeddings", "/api/embed"), body, `"embedding`)
	}},
	{"rerank", 1, func(v *visitor) string {
		return v.ask("/v1/rerank", object{"model": v.classed("tools"), "query": "a", "documents": []string{"a", "b"}}, "relevance_score")
	}},
	{"speech", 1, func(v *visitor) string { return v.speak("Hello") }},
	{"transcription", 1, func(v *visitor) string { return v.upload("/v1/audio/transcriptions", "heard") }},
	{"OCR", 1, func(v *visitor) string { return v.upload("/v1/ocr", "read") }},
	{"image", 1, func(v *visitor) string {
		return v.ask("/v1/images/generations", object{"model": v.classed("tools"), "prompt": "a cart"}, "b64_json")
	}},
	{"job", 4, (*visitor).submitJob},
	{"batch", 1, (*visitor).submitBatch},
	{"edge task", 2, (*visitor).edgeTask},
	{"reader", 5, func(v *visitor) string {
		return v.look(v.pick("/metrics", "/ui/", "/drayman/v1/timeline", "/drayman/v1/status", "/drayman/v1/logs", jobsPath, "/v1/batches",
			"/drayman/v1/dashboard/pages/bench", "/drayman/v1/models/b/receipt", "/v1/models", "/api/tags", "/api/ps", "/models", "/capacity"), "")
	}},
	{"follower", 1, (*visitor).followBriefly},
	{"load, unload", 1, func(v *visitor) string {
		return v.ask("/drayman/v1/models/"+v.pick("a", "b", "y", "vectors")+v.pick("/load", "/unload"), nil, `"state"`)
	}},
}

// visitor is a client, for one request.
type visitor struct {
	*soak
	dice
	header header
	stays  time.Duration // how long before it vanishes; zero to the end
	dawdle time.Duration // how long it leaves the reply unread
	began  func()        // is called at the reply's first text
}

// newVisitor returns one that may well vanish, after anything from microseconds to a second.
func (k *soak) newVisitor(d dice) *visitor {
	v := &visitor{soak: k, dice: d}
	if d.oneIn(6) {
		v.stays = 1 + d.upTo(time.Second>>d.IntN(10))
	}
	return v
}

// visit deals the kinds from a shuffled deck, so that even a short run has them all.
func (k *soak) visit(ctx context.Context, d dice) {
	var deck []soakKind
	for _, kind := range soakKinds {
		deck = append(deck, slices.Repeat([]soakKind{kind}, kind.weight)...)
	}
	for i := 0; sleep.For(ctx, d.upTo(20*time.Millisecond)); i++ {
		if i%len(deck) == 0 {
			d.Shuffle(len(deck), func(a, b int) { deck[a], deck[b] = deck[b], deck[a] })
		}
		kind, v := deck[i%len(deck)], k.newVisitor(d)
		k.try(kind.name, func() string { return kind.send(v) })
	}
}

func turns(text string) []object { return []object{{"role": "user", "content": text}} }

func (v *visitor) classed(model string) string {
	return model + v.pick("", "", "@batch", "@background")
}

// eachEvent reads JSON lines, or the data of server-sent events.
func eachEvent(r io.Reader, see func(gjson.Result)) {
	lines := bufio.NewScanner(r)
	for lines.Buffer(nil, 16<<20); lines.Scan(); {
		if line := strings.TrimPrefix(lines.Text(), "data: "); strings.HasPrefix(line, "{") {
			see(gjson.Parse(line))
		}
	}
}

// streamEnd is how each dialect ends a stream that went well.
var streamEnd = regexp.MustCompile(`^\[DONE\]$|"message_stop"|"response\.(completed|incomplete)"|"done":true|"stop":true`)

// exchange requires a whole answer that has want in it, or an error that has a code, in bounded time.
func (v *visitor) exchange(method, path string, body []byte, want string) (outcome, text string) {
	limit := soakLimit
	if bytes.Contains(body, []byte("@batch")) || bytes.Contains(body, []byte("@background")) {
		limit += v.length // on a machine that the mix saturates, it is owed only its protected turns until the mix ends
	}
	ctx, cancel := context.WithTimeout(v.Context(), cmp.Or(v.stays, limit))
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, v.url+path, bytes.NewReader(body))
	v.must(err)
	for name, value := range v.header {
		req.Header.Set(name, value)
	}
	resp, err := v.client.Do(req)
	if err == nil {
		defer resp.Body.Close()
		text, err = v.readReply(resp.Body)
	}
	what := fmt.Sprintf("%s %.200q", path, body)
	switch {
	case err != nil && v.stays > 0 && ctx.Err() != nil:
		return vanished, text
	case ctx.Err() != nil && err != nil:
		return v.broken("%s has no end after %v: %s", what, limit, v.status("requests").Raw), text
	case err != nil && resp != nil && (path == "/v1/audio/speech" || strings.HasPrefix(path, "/upstream/")):
		return "aborted", text // bytes have no other way to say so
	case err != nil:
		return v.broken("%s: %v", what, err), text
	}
	kind := resp.Header.Get("Content-Type")
	streamed := method == http.MethodPost && (strings.Contains(kind, "event-stream") || strings.Contains(kind, "ndjson"))
	last := strings.TrimSpace(text)
	last = strings.TrimPrefix(last[strings.LastIndexByte(last, '\n')+1:], "data: ")
	code := gjson.Get(last, "[error.code,response.error.code,code,error].0").String()
	switch failed := resp.StatusCode >= http.StatusBadRequest || streamed && code != ""; {
	case failed && !strings.Contains(last, "no space left") && !slices.Contains([]string{"", "internal_error", "bad_request", "unknown_route"}, code):
		return code, text
	case failed, streamed && !streamEnd.MatchString(last), !strings.Contains(text, want):
		return v.broken("%s got status %d, and ends with %q", what, resp.StatusCode, text[max(0, len(text)-500):]), text
	}
	return succeeded, text
}

func (v *visitor) readReply(body io.Reader) (string, error) {
	var text strings.Builder
	time.Sleep(v.dawdle)
	for buffer, began := make([]byte, 16<<10), v.began; ; {
		n, err := body.Read(buffer)
		text.Write(buffer[:n])
		if began != nil && bytes.Contains(buffer[:n], []byte(`"content":"`)) {
			began()
			began = nil
		}
		if err == io.EOF {
			return text.String(), nil
		} else if err != nil {
			return text.String(), err
		}
	}
}

func (v *visitor) call(path string, body object, want string) (outcome, text string) {
	data, err := json.Marshal(body)
	v.must(err)
	return v.exchange(http.MethodPost, path, data, want)
}

func (v *visitor) ask(path string, body object, want string) string {
	outcome, _ := v.call(path, body, want)
	return outcome
}

func (v *visitor) look(path, want string) string {
	outcome, _ := v.exchange(http.MethodGet, path, nil, want)
	return outcome
}

// say returns the text of a chat.
func (v *visitor) say(model, prompt string, tokens int, stream bool) (outcome, said string) {
	outcome, text := v.call(chatPath, object{"model": model, "messages": turns(prompt), "max_tokens": tokens, "stream": stream}, "")
	var all strings.Builder
	eachEvent(strings.NewReader(text), func(e gjson.Result) {
		all.WriteString(e.Get("choices.0.delta.content").Str + e.Get("choices.0.message.content").Str)
	})
	return outcome, all.String()
}

func (v *visitor) scriptedChat(model string, stream bool) string {
	return v.recite(v.classed(model), 1+v.IntN(30), stream)
}

// recite requires each of a scripted worker's tokens once and in order, as far as the reply got.
func (v *visitor) recite(model string, tokens int, stream bool) string {
	outcome, said := v.say(model, "Hello", tokens, stream)
	name, _, _ := strings.Cut(model, "@")
	if want := scripted.Text(name, tokens); outcome == succeeded && said != want || outcome != vanished && !strings.HasPrefix(want, said) {
		return v.broken("%s, asked for %d tokens, said %.300q (%s)", model, tokens, said, outcome)
	}
	return outcome
}

// spell requires a letter for each token of a generated model, however often it was interrupted.
func (v *visitor) spell(model, prompt string, tokens int, stream bool) string {
	outcome, said := v.say(model, prompt, tokens, stream)
	if outcome == succeeded && len(said) != tokens {
		return v.broken("%s, asked for %d letters, said %d", model, tokens, len(said))
	}
	return outcome
}

func (v *visitor) llamaText(path, field, want string) string {
	n := 1 + v.IntN(60)
	body := object{"model": v.classed(v.pick("x", "x", "y")), "stream": v.oneIn(2), field: "Hello", "max_tokens": n, "n_predict": n, "max_output_tokens": n}
	if field == "messages" {
		body[field] = turns("Hello")
	}
	return v.ask(path, body, want)
}

// longPrompt is one of a few conversations that are worth a prompt cache.
func (v *visitor) longPrompt() string {
	outcome := v.spell(v.classed(v.pick("x", "y")), strings.Repeat(fmt.Sprint(v.IntN(40), " "), 200), 8, v.oneIn(2))
	if outcome == succeeded && v.count("files: checkpoints", "prompt") == 0 {
		return "none cached yet"
	}
	return outcome
}

// cutInto sends a chat into a long reply of a lower class, which is then checkpointed.
func (v *visitor) cutInto() string {
	chat := &visitor{soak: v.soak, dice: v.dice}
	v.began = func() { chat.spell("x", "Hello", 60, false) }
	outcome := v.spell("x@background", "Hello", 300+v.IntN(400), true)
	if outcome == succeeded && v.count("files: checkpoints", "request") == 0 {
		return "none saved yet"
	}
	return outcome
}

func (v *visitor) speak(text string) string {
	return v.ask("/v1/audio/speech", object{"model": v.classed("tools"), "input": text}, "RIFF\x00\xff\r\n"+text)
}

func (v *visitor) form(path, field, value, file, want string) (outcome, text string) {
	const part = "--" + formBoundary + "\r\nContent-Disposition: form-data; name=%q%s\r\n\r\n%s\r\n"
	body := fmt.Sprintf(part+part+"--%s--\r\n", field, "", value, "file", `; filename="file"`, file, formBoundary)
	v.header = header{"Content-Type": "multipart/form-data; boundary=" + formBoundary}
	defer clear(v.header)
	return v.exchange(http.MethodPost, path, []byte(body), want)
}

func (v *visitor) upload(path, verb string) string {
	n := 1 + v.IntN(200<<10)
	outcome, _ := v.form(path, "model", v.classed("tools"), strings.Repeat("x", n), fmt.Sprintf("%s %d bytes", verb, n))
	return outcome
}

func (v *visitor) submitJob() string {
	model, tokens, want := v.pick("a", "b", "x", "extra"), 1+v.IntN(30), ""
	if model != "x" {
		want = scripted.Text(model, tokens)
	}
	v.header = header{"Prefer": "respond-async"}
	outcome, text := v.call(chatPath, object{"model": v.classed(model), "messages": turns("Hello"), "max_tokens": tokens}, "job_id")
	v.attend(outcome, text, want)
	return outcome
}

func (v *visitor) edgeTask() string {
	task := v.pick("kb.chat.complete", "kb.document.summary", "kb.query.embed", "kb.ingest.embed_batch")
	outcome, text := v.call("/kb/tasks/"+task, object{"prompt": "Hello", "text": "Hello", "input": []string{"one"}, "max_output_tokens": 8}, "")
	v.attend(outcome, text, "")
	return outcome
}

// attend notes a job that was accepted, and may then cancel it or wait for it.
func (v *visitor) attend(outcome, accepted, want string) {
	id := gjson.Get(accepted, "job_id").Str
	if outcome != succeeded || id == "" {
		return
	}
	v.mu.Lock()
	v.jobs[id] = want
	v.mu.Unlock()
	if method := v.pick("", "", http.MethodGet, http.MethodDelete); method != "" {
		if outcome, text := v.exchange(method, jobsPath+"/"+id+"?wait=1s", nil, id); outcome == succeeded {
			v.ledger.saw(v.server, gjson.Parse(text), false)
		}
	}
}

func (v *visitor) submitBatch() string {
	lines, file := 1+v.IntN(8), ""
	for i := range lines {
		file += batchLine(i, "")
	}
	outcome, text := v.form("/v1/files", "purpose", "batch", file, `"id"`)
	if outcome != succeeded {
		return outcome
	}
	outcome, text = v.call("/v1/batches", object{"input_file_id": gjson.Get(text, "id").Str, "endpoint": chatPath}, `"id"`)
	if outcome != succeeded {
		return outcome
	}
	id := gjson.Get(text, "id").Str
	v.mu.Lock()
	v.batches[id] = lines
	v.mu.Unlock()
	if v.oneIn(4) {
		v.ask("/v1/batches/"+id+"/cancel", nil, id)
	}
	return outcome
}

// followBriefly leaves a stream that has no end.
func (v *visitor) followBriefly() string {
	v.stays = 1 + v.upTo(200*time.Millisecond)
	outcome := v.look(v.pick("/drayman/v1/events", "/events", "/drayman/v1/logs?follow=1"), "")
	if outcome == vanished {
		return succeeded
	}
	return cmp.Or(strings.TrimPrefix(outcome, succeeded), "ended")
}

// reset sends a request, or only part of it, and then drops the connection as a crashed machine's is dropped.
func (k *soak) reset(d dice) string {
	conn, err := net.Dial("tcp", strings.TrimPrefix(k.url, "http://"))
	k.must(err)
	defer conn.Close()
	body := `{"model":"` + d.pick("a", "x", "x@batch") + `","stream":true,"max_tokens":500,"messages":[{"role":"user","content":"Hello"}]}`
	text := fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s", chatPath, len(body), body)
	_, err = io.WriteString(conn, text[:min(len(text), d.IntN(2*len(text)))])
	k.must(err)
	time.Sleep(d.upTo(k.pace / 8))
	k.must(conn.(*net.TCPConn).SetLinger(0))
	return succeeded
}
