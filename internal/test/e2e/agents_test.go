//go:build linux

package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/test/testkit/scripted"
)

const (
	// toolResult is in no prompt until a shell has worked it out.
	toolResult = "42horses"
	lastWords  = "The cart is loaded."
	// summary is the coder's reply to a request without tools: a chat, a title or a summary.
	summary = "Seven crates went first."
)

// toolCommand returns a command that writes toolResult, and the words that it adds to the file `ran`.
func toolCommand(words int) (command, writes string) {
	var list []string
	for i := range words {
		list = append(list, fmt.Sprintf("w%03d", i))
	}
	writes = strings.Join(list, " ")
	return "echo " + writes + " >>ran; echo $((6*7))horses", writes + "\n"
}

func (r *agentRun) arguments(command string) string {
	return fmt.Sprintf("{%q: %q}", r.parameter, command)
}

// coder configures a model on llama-server that has the agent run a command, until a message contains one of some texts.
// Its template allows only one system message.
func (r *agentRun) coder(command string, until []string, context int, more object) object {
	weights := gguftest.File(r, gguftest.Spec{Layers: 1, Width: 32, Heads: 1, Context: context, LetterPairs: true, Script: gguftest.Script{
		Call:   gguftest.Thought("A shell can do it.") + "I will run it." + gguftest.ToolCall(r.tool, r.arguments(command)),
		Answer: "<summary>" + lastWords + "</summary>",
		Plain:  summary,
		Until:  until,
	}})
	// Without its second cache in RAM, llama-server has a prompt only in the slot that read it.
	m := r.llama(weights, object{"context": context, "memory": "6GiB", "slots": 1, "args": "--threads 1 --cache-ram 0"})
	maps.Copy(m, more)
	return m
}

// serveBesideChat serves a coder, and a model `chat` that does not fit beside it and always goes first.
func (r *agentRun) serveBesideChat(coder, top object) {
	settings := object{"classes": object{"batch": object{"max_wait": "never"}}}
	maps.Copy(settings, top)
	r.serve(object{"coder": coder, "chat": r.model(script{Name: "chat"}, object{"stall_timeout": "never"})}, settings)
}

// serveCoder serves a coder that calls its tool once, and returns what the tool is to write.
func (r *agentRun) serveCoder(words int, more object) string {
	command, writes := toolCommand(words)
	r.serveBesideChat(r.coder(command, []string{toolResult}, 32768, more), nil)
	return writes
}

// chatOnlyWords are the last words of a chat-only coder.
var chatOnlyWords = strings.TrimSpace(scripted.Text("coder", 5))

// serveChatOnlyCoder is like serveCoder, with a `cmd` model that has neither Messages nor Responses.
func (r *agentRun) serveChatOnlyCoder() string {
	command, writes := toolCommand(3)
	r.serveBesideChat(r.model(script{Name: "coder", Tool: r.tool, Arguments: r.arguments(command), Result: toolResult}, object{"context": 131072}), nil)
	return writes
}

// roundTrip requires two turns, between which the tool has run once. A model says its last words only after the result.
func (r *agentRun) roundTrip(lastWords, writes string) (first, second *exchange) {
	r.Helper()
	if output, err := r.run(); err != nil || !strings.Contains(output, lastWords) {
		r.Fatalf("want %q, got %v:\n%s", lastWords, err, output)
	}
	r.equal("what the tool wrote", r.read("agent/work/ran"), writes)
	turns := r.turns()
	if len(turns) != 2 {
		r.Fatalf("want two turns, got %d", len(turns))
	}
	return turns[0], turns[1]
}

// cachedRoundTrip also requires that the second turn did not read the first one's prompt again.
func (r *agentRun) cachedRoundTrip(writes string) {
	r.Helper()
	first, second := r.roundTrip(lastWords, writes)
	if first.prompt < 4000 || second.cached < first.prompt-8 {
		r.Errorf("the first prompt had %d tokens, and the second found %d cached", first.prompt, second.cached)
	}
}

// chatWithCoder is an interactive chat with the agent's own model.
func (r *agentRun) chatWithCoder(prompt string) {
	got := r.do(ask{model: "coder", fields: object{"messages": []object{{"role": "user", "content": prompt}}}})
	if got.status != http.StatusOK || got.text != summary {
		r.Errorf("a chat got %v", got)
	}
}

func TestAgentOnAChatOnlyServer(t *testing.T) {
	forEachAgent(t, func(r *agentRun) {
		r.roundTrip(chatOnlyWords, r.serveChatOnlyCoder())
	})
}

func TestAgentKeepsItsCacheWithTwoSlots(t *testing.T) {
	forEachAgent(t, func(r *agentRun) {
		r.beforeTurn = func(turn int) { r.chatWithCoder(strings.Repeat(fmt.Sprint(turn), 300)) }
		r.cachedRoundTrip(r.serveCoder(3, object{"slots": 2}))
	})
}

func TestAgentKeepsItsCacheOverASwap(t *testing.T) {
	forEachAgent(t, func(r *agentRun) {
		r.beforeTurn = func(int) {
			r.chat("chat")
			r.equal("the coder after a chat", r.about("coder", "state").Str, "unloaded")
		}
		r.cachedRoundTrip(r.serveCoder(3, nil))
	})
}

// cutAt starts each chat once the arguments of the tool call have reached its word.
func (r *agentRun) cutAt(chats map[string]func()) {
	var running sync.WaitGroup
	r.Cleanup(running.Wait)
	var arguments string
	r.onArguments = func(piece string) {
		arguments += piece
		for word, chat := range chats {
			if strings.Contains(arguments, word) {
				delete(chats, word)
				running.Go(chat)
			}
		}
	}
}

func TestAgentGivesWayInItsToolCall(t *testing.T) {
	forEachAgent(t, func(r *agentRun) {
		writes := r.serveCoder(500, nil)
		r.cutAt(map[string]func(){
			"w000": func() { r.chatWithCoder("Hello") }, // takes the slot
			"w200": func() { r.chat("chat") },           // evicts the model
		})
		r.cachedRoundTrip(writes)
		r.equal("interruptions", r.about("coder", "interruptions").Int(), int64(2))
	})
}

// smallContext holds each agent's first prompt, and a few results.
const smallContext = 16384

// overflow serves a coder whose tool's results soon fill its context. It goes on until it is asked for a summary, or has one.
func (r *agentRun) overflow(top object) {
	until := []string{r.compacting, summary, lastWords}
	r.serveBesideChat(r.coder("seq 1000 1400", until, smallContext, nil), top)
}

// compacted requires a request for a summary, and that the last turn was answered from the summary.
func (r *agentRun) compacted() {
	r.Helper()
	asked := slices.ContainsFunc(r.exchanges, func(e *exchange) bool { return strings.Contains(e.request, r.compacting) })
	r.equal("a summary was asked for", asked, true)
	turns := r.turns()
	last := turns[len(turns)-1]
	r.equal("the last turn has the summary", strings.Contains(last.request, summary) || strings.Contains(last.request, lastWords), true)
	r.equal("the last turn's error", last.failure, "")
}

func TestAgentCompactsOnOverflow(t *testing.T) {
	for name, late := range map[string]bool{"as a status": false, "as an event": true} {
		t.Run(name, func(t *testing.T) {
			forEachAgent(t, func(r *agentRun) {
				wantStatus, top := http.StatusBadRequest, object{"heartbeat": "off"}
				if late {
					// Each turn waits for a load, so a heartbeat has sent the status before the error is known.
					wantStatus, top = http.StatusOK, object{"heartbeat": "10ms"}
					r.beforeTurn = func(int) { r.chat("chat") }
				}
				r.overflow(top)
				// Codex compacts only ahead of time. Its request for a summary then overflows, and it must shorten that.
				// opencode would compact ahead of time too, and never overflow, if it knew the size.
				r.hideContext = r.name == opencode.name
				output, _ := r.run() // opencode's exit status tells of the overflow even though it recovers
				r.contains(output, lastWords)
				refused := slices.IndexFunc(r.exchanges, func(e *exchange) bool { return e.failure != "" })
				if refused < 0 {
					r.Fatal("no request overflowed")
				}
				r.equal("the status of the overflow", r.exchanges[refused].status, wantStatus)
				r.compacted()
			})
		})
	}
}

// longPause is more than the ten minutes after which the most patient agent hangs up on a silent stream.
const longPause = 10*time.Minute + 30*time.Second

// longChat has the machine for longPause.
func (r *agentRun) longChat() {
	body := fmt.Sprintf(`{"model": "chat", "user": %q, "messages": [{"role": "user", "content": "Hello"}]}`, scripted.Held)
	req, err := http.NewRequestWithContext(r.Context(), http.MethodPost, r.url+"/v1/chat/completions", strings.NewReader(body))
	if err != nil {
		panic(err)
	}
	req.Header.Set("Content-Type", "application/json")
	defer time.AfterFunc(longPause, r.release).Stop()
	r.answered(receive(req, func() {}), "chat")
}

// TestSoakOfAgentsInALongPause keeps each agent waiting, all at the same time. One that hung up and asked again
// would have a third turn.
func TestSoakOfAgentsInALongPause(t *testing.T) {
	if os.Getenv("DRAYMAN_SOAK_ROUNDS") == "" {
		t.Skip("DRAYMAN_SOAK_ROUNDS is not set")
	}
	t.Parallel()
	t.Run("in a tool call", func(t *testing.T) {
		t.Parallel()
		forEachAgent(t, func(r *agentRun) {
			r.pause = longPause
			writes := r.serveCoder(500, nil)
			r.cutAt(map[string]func(){"w000": r.longChat})
			var longest time.Duration
			var last time.Time
			cut := r.onArguments
			r.onArguments = func(piece string) {
				if !last.IsZero() {
					longest = max(longest, time.Since(last))
				}
				last = time.Now()
				cut(piece)
			}
			r.cachedRoundTrip(writes)
			r.Logf("the arguments paused for %v", longest)
			r.equal("the pause took ten minutes", longest >= 10*time.Minute, true)
		})
	})
	t.Run("before a chat-only server has answered", func(t *testing.T) {
		t.Parallel()
		forEachAgent(t, func(r *agentRun) {
			r.pause = longPause
			writes := r.serveChatOnlyCoder()
			var chat sync.WaitGroup
			r.Cleanup(chat.Wait)
			r.beforeTurn = func(turn int) {
				if turn == 0 {
					chat.Go(r.longChat)
					r.await(scripted.Begin, "chat", 1)
				}
			}
			began := time.Now()
			r.roundTrip(chatOnlyWords, writes)
			r.equal("the wait took ten minutes", time.Since(began) >= 10*time.Minute, true)
		})
	})
}
