package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/test/testkit/scripted"
)

const (
	ctrlC, ctrlD, keyUp, keyLeft, altEnter = "\x03", "\x04", "\x1b[A", "\x1b[D", "\x1b\r"
	historyFile                            = "home/.local/state/drayman/history.jsonl"
	// escapes would set the window's title, write to the clipboard and clear the screen.
	escapes = "\x1b]0;owned\a\x1b]52;c;eA==\a\x1b[2J\u009b2J"
)

func pasted(text string) string {
	return "\x1b[200~" + strings.ReplaceAll(text, "\n", "\r") + "\x1b[201~"
}

// parrot is a model that keeps its requests. It answers the Nth with "reply N.", unless the last message tells it
// to think, to attack the terminal, to stall or to break off.
type parrot struct {
	mu       sync.Mutex
	requests []gjson.Result
}

// parrots configures two models that are one parrot.
func (s *server) parrots(top object) *parrot {
	p := &parrot{}
	upstream := httptest.NewServer(p)
	s.Cleanup(upstream.Close)
	variants := object{"kea:cold": object{"defaults": object{"seed": 7}}}
	s.configure(object{"polly": object{"url": upstream.URL}, "kea": object{"url": upstream.URL, "variants": variants}}, top)
	s.stopAtEnd()
	return p
}

func (p *parrot) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/v1/chat/completions" {
		fmt.Fprint(w, "{}")
		return
	}
	body, _ := io.ReadAll(r.Body)
	p.mu.Lock()
	p.requests = append(p.requests, gjson.ParseBytes(body))
	n := len(p.requests)
	p.mu.Unlock()
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(choice object) {
		chunk, _ := json.Marshal(object{"choices": []object{choice}})
		fmt.Fprintf(w, "data: %s\n\n", chunk)
		w.(http.Flusher).Flush()
	}
	say := func(field, text string) { send(object{"delta": object{field: text}}) }
	switch p.last("messages.@reverse.0.content") {
	case "think":
		say("reasoning_content", "pondering")
	case "attack":
		say("reasoning_content", escapes)
		for _, r := range escapes {
			say("content", string(r))
		}
	case "stall":
		say("content", "so far")
		<-r.Context().Done()
		return
	case "break":
		say("content", "half")
		panic(http.ErrAbortHandler)
	}
	say("content", fmt.Sprintf("reply %d.", n))
	send(object{"delta": object{}, "finish_reason": "stop"})
	fmt.Fprint(w, "data: [DONE]\n\n")
}

// last queries the latest request.
func (p *parrot) last(query string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.requests[len(p.requests)-1].Get(query).String()
}

func (p *parrot) heard() string { return p.last("messages.@reverse.0.content") }

func (s *server) chatWith(args ...string) *terminal {
	t := s.inTerminal(s.command(append([]string{"run"}, args...)...))
	t.expect(">>> ")
	return t
}

// pipe runs a command with the given input, and keeps its two outputs apart.
func (s *server) pipe(input string, args ...string) (status int, stdout, stderr string) {
	s.Helper()
	var out, log bytes.Buffer
	cmd := s.command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &out, &log
	_ = cmd.Run() // the status tells
	return cmd.ProcessState.ExitCode(), out.String(), log.String()
}

func TestRunEditsLines(t *testing.T) {
	s := newServer(t)
	model := s.parrots(nil)
	chat := s.chatWith("polly")
	long := strings.Repeat("a long line\twith a tab ", 300) + "\n/bye\n" + strings.Repeat("more\n", 40) + "end"
	for i, c := range []struct{ keys, want string }{
		{"helo" + keyLeft + "l", "hello"},
		{"naïve 世界" + keyLeft + "中文 नमस्ते", "naïve 世中文 नमस्ते界"},
		{"discarded" + ctrlC + "one" + altEnter + "two", "one\ntwo"},
		{"\"\"\"first\r\rthird\"\"\"", "first\n\nthird"},
		{"see " + pasted("a\nb") + "!", "see a\nb!"},
		{pasted(long) + "?", long + "?"},
		{"/etc/hosts is what?", "/etc/hosts is what?"},
		{keyUp + keyUp + "!", long + "?!"},
	} {
		chat.enter(c.keys, fmt.Sprintf("reply %d.", i+1))
		s.equal("message", model.heard(), c.want)
	}
	chat.press("\x12hel")
	chat.expect("search")
	chat.press(ctrlC)
	chat.enter("\x15/set nohistory", "Set nohistory.")
	chat.enter("a secret", "reply 9.")
	chat.press(ctrlC)
	chat.expect("Press Ctrl-D", ">>> ")
	chat.press(ctrlD)
	chat.ends(0)

	info, err := os.Stat(s.path(historyFile))
	s.must(err)
	s.equal("the history's mode", info.Mode().Perm(), os.FileMode(0o600))
	s.equal("the secret is saved", strings.Contains(s.read(historyFile), "secret"), false)
	later := s.chatWith("polly")
	later.enter(keyUp+keyUp+keyUp, "reply 10.")
	s.equal("from the history", model.last("messages.#.content|@ugly"), `["/etc/hosts is what?"]`)
	s.must(later.cmd.Process.Signal(syscall.SIGTERM))
	later.ends(1)
}

func TestRunConverses(t *testing.T) {
	s := newServer(t)
	model := s.parrots(nil)
	chat := s.chatWith("polly")
	chat.enter("/set system Be brief.", "Set system.")
	chat.enter("/set parameter temperature .5", "Set parameter.")
	chat.enter("/set parameter temperatuer 1", `did you mean "temperature"`)
	chat.enter("/set nothink", "Set nothink.")
	chat.enter("/clearr", `did you mean "/clear"`)
	chat.enter("think", "Thinking...\npondering\n...done thinking.", "reply 1.")
	s.equal("settings", model.last("[temperature,reasoning_effort]"), `[0.5,"none"]`)

	// Ctrl-C ends the request too, and keeps what the model had said.
	chat.press("stall\r")
	chat.expect("so far")
	chat.press(ctrlC)
	chat.expect("Stopped.", ">>> ")
	s.until("the request has ended", func() bool { return gjson.Get(s.succeeds("ps", "--json"), "requests.#").Int() == 0 })
	chat.enter("/load nope", "Error: ")
	chat.enter("/load KEA:cold", "Chatting with kea:cold")
	chat.enter("go on", "reply 3.")
	s.equal("the variant's seed", model.last("seed"), "7")
	s.equal("conversation", model.last("[model,messages.#.content]|@ugly"), `["kea",["Be brief.","think","reply 1.","stall","so far","go on"]]`)
	chat.enter("/show", "kea", "3 exchanges", "Be brief.", "temperature")

	chat.enter("attack", "^[]0;owned^G", "done thinking", "^[]52;c;eA==^G^[[2J<U+009B>2J")
	for _, sequence := range []string{"\x1b]", "\a", "\x1b[2J", "\u009b"} {
		s.equal(fmt.Sprintf("the terminal got %q", sequence), strings.Contains(chat.raw(), sequence), false)
	}

	// The chat outlives its server.
	chat.enter("/clear", "forgotten")
	s.succeeds("stop")
	chat.enter("again", "Started a server", "reply 5.")
	s.equal("after /clear", model.last("messages.#.content|@ugly"), `["Be brief.","again"]`)
	chat.press("/bye\r")
	chat.ends(0)
}

func TestRunInPipes(t *testing.T) {
	s := newServer(t)
	model := s.parrots(nil)
	for i, c := range []struct {
		input  string
		prompt []string
		want   string
	}{
		{"", []string{"two", "words"}, "two words"},
		{"alone\n", nil, "alone"},
		{"\ufeff```go\r\n\tcode\r\n```\r\n", []string{"Explain"}, "```go\n\tcode\n```\n\nExplain"},
		{"\xff\xfe/\x00b\x00y\x00e\x00", nil, "/bye"},
	} {
		status, stdout, _ := s.pipe(c.input, append([]string{"run", "polly"}, c.prompt...)...)
		s.equal("result", fmt.Sprint(status, " ", stdout), fmt.Sprintf("0 reply %d.\n", i+1))
		s.equal("message", model.heard(), c.want)
	}
	_, stdout, stderr := s.pipe("think", "run", "polly")
	s.equal("only the reply", stdout, "reply 5.\n")
	s.equal("the reasoning", stderr, "Thinking...\npondering\n...done thinking.\n\n")
	_, stdout, _ = s.pipe("think", "run", "polly", "--json", "--think=high", "-p", "max_tokens=9", "--format", "json")
	s.equal("JSON", gjson.Get(stdout, "[text,reasoning,finish_reason]").Raw, `["reply 6.","pondering","stop"]`)
	s.equal("flags", model.last("[reasoning_effort,max_tokens,response_format.type]"), `["high",9,"json_object"]`)
	_, stdout, stderr = s.pipe("attack", "run", "polly", "--hidethinking")
	s.equal("a pipe gets the bytes", stdout+stderr, escapes+"reply 7.\n")

	for _, c := range []struct {
		input, model string
		status       int
		says         string
	}{
		{" \n", "polly", 2, "nothing to ask"},
		{"\x00\x01\x02", "polly", 1, "binary"},
		{"hello", "poly", 1, `"polly"`},
		{"break", "polly", 1, "drayman: "},
	} {
		status, _, stderr := s.pipe(c.input, "run", c.model)
		s.equal(c.says, status, c.status)
		s.contains(stderr, c.says)
	}

	// At a terminal, with the replies going to a file.
	cmd := s.command("run", "kea")
	replies, err := os.Create(s.path("replies"))
	s.must(err)
	defer replies.Close()
	cmd.Stdout = replies
	chat := s.inTerminal(cmd)
	chat.expect(">>> ")
	chat.press("\"\"\"a\rb\"\"\"\r")
	chat.expect("... ", ">>> ")
	chat.press(ctrlD)
	chat.ends(0)
	s.equal("message", model.heard(), "a\nb")
	s.equal("the file", s.read("replies"), "reply 9.\n")
}

func TestRunSaysWhyItWaits(t *testing.T) {
	s := newServer(t)
	s.serve(object{"slow": s.model(script{Name: "slow", HoldLoad: true}, nil)}, nil)
	chat := s.chatWith("slow")
	s.await(scripted.Start, "slow", 1) // it loads before anything is typed
	chat.press("hello\r")
	chat.expect("Waiting ", "slow has been loading for")
	chat.press(pasted("typed\nahead") + "\r")
	s.release()
	chat.expect("slow-4", ">>> ", "ahead", "slow-4", "\n\n>>> ")
	s.equal("requests", len(s.events().Of(scripted.Begin, "")), 2)
	s.equal("a server was started", strings.Contains(chat.text(), "Started"), false)
}

func TestRunOutgrowsTheContext(t *testing.T) {
	s := newServer(t)
	weights := gguftest.File(t, gguftest.Spec{Script: gguftest.Script{Plain: "Noted."}})
	s.serve(object{"tiny": s.llama(weights, object{"context": 512}), "embed": s.llama(gguftest.Embedder(t), nil)}, nil)
	chat := s.chatWith("tiny")
	// The model has a token for each letter, so the third of these is refused although it seemed to fit.
	chat.enter(pasted(strings.Repeat("a", 100)), "Noted.")
	chat.enter(pasted(strings.Repeat("b", 100)), "Noted.")
	chat.enter(pasted(strings.Repeat("c", 320)), "Noted.", "no longer sees its oldest 1 exchange")
	chat.enter(pasted(strings.Repeat("d", 2000)), "Error: ", "exceeds the available context")
	chat.enter("/show", "2 exchanges")

	status, _, stderr := s.pipe("hello", "run", "embed")
	s.equal("status", status, 1)
	s.contains(stderr, "cannot chat")
}
