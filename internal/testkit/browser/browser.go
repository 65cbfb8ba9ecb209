// Package browser drives tabs of headless Chromium as a user would: with a pointer and keys.
//
// It speaks the few DevTools commands that it needs itself, since the generated clients are slow to compile.
package browser

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

// Width and Height are those of a new tab: a desktop's layout, with few pixels to paint.
const Width, Height = 1040, 480

// Tab fails its test at the end if the page threw, logged, broke its content policy or asked another origin for anything.
type Tab struct {
	testing.TB
	chromium        *chromium
	origin, session string

	mu       sync.Mutex
	problems []string
	expected []string
	requests []string
}

// Open shows a page of an origin, such as http://127.0.0.1:8090. It skips the test under -short, or without Chromium.
func Open(t testing.TB, origin, path string) *Tab {
	t.Helper()
	if testing.Short() {
		t.Skip("a browser is slow")
	}
	b := &Tab{TB: t, chromium: running(t), origin: origin}
	target := b.call("Target.createTarget", object{"url": "about:blank"}).Get("targetId").Str
	b.session = b.call("Target.attachToTarget", object{"targetId": target, "flatten": true}).Get("sessionId").Str
	b.chromium.listeners.Store(b.session, b.note)
	t.Cleanup(func() {
		defer b.report()
		b.session = ""
		b.call("Target.closeTarget", object{"targetId": target})
	})
	for _, domain := range []string{"Runtime", "Log", "Network", "Page"} {
		b.call(domain+".enable", nil)
	}
	b.call("Emulation.setFocusEmulationEnabled", object{"enabled": true})
	b.Resize(Width, Height)
	b.Go(path)
	return b
}

// try returns the whole reply to a command.
func (b *Tab) try(method string, params object) gjson.Result {
	b.Helper()
	reply, err := b.chromium.send(b.session, method, params)
	if err != nil {
		b.Fatalf("%s: %v", method, err)
	}
	return reply
}

func (b *Tab) call(method string, params object) gjson.Result {
	b.Helper()
	reply := b.try(method, params)
	if failure := reply.Get("error"); failure.Exists() {
		b.Fatalf("%s: %s", method, failure)
	}
	return reply.Get("result")
}

func (b *Tab) note(event gjson.Result) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch params := event.Get("params"); event.Get("method").Str {
	case "Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Page.javascriptDialogOpening":
		b.problems = append(b.problems, params.Raw)
	case "Log.entryAdded":
		if params.Get("entry.level").Str == "error" {
			b.problems = append(b.problems, params.Raw)
		}
	case "Network.requestWillBeSent":
		url := params.Get("request.url").Str
		if b.requests = append(b.requests, url); !strings.HasPrefix(url, b.origin+"/") {
			b.problems = append(b.problems, "a request for "+url)
		}
	}
}

// Expect lets errors with one of these texts pass.
func (b *Tab) Expect(texts ...string) { b.expected = append(b.expected, texts...) }

func (b *Tab) report() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, problem := range b.problems {
		if !slices.ContainsFunc(b.expected, func(text string) bool { return strings.Contains(problem, text) }) {
			b.Errorf("in the browser: %.600s", problem)
		}
	}
}

// Requests returns every URL that was asked for.
func (b *Tab) Requests() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.requests)
}

// Reload returns once the old page is gone.
func (b *Tab) Reload() {
	b.Helper()
	b.Eval("window.old = true")
	b.call("Page.reload", nil)
	b.Until("!window.old")
}

// Go opens a path.
func (b *Tab) Go(path string) {
	b.Helper()
	b.call("Page.navigate", object{"url": b.origin + path})
}

// Resize sets the size of the viewport.
func (b *Tab) Resize(width, height int) {
	b.Helper()
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
}

// Prefer sets a media feature, such as prefers-color-scheme, in place of the last.
func (b *Tab) Prefer(feature, value string) {
	b.Helper()
	b.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": feature, "value": value}}})
}

// script puts each argument into the format as a JSON value.
func script(format string, args []any) object {
	quoted := make([]any, len(args))
	for i, arg := range args {
		quoted[i], _ = json.Marshal(arg) // plain values always encode
	}
	return object{"expression": fmt.Sprintf(format, quoted...), "returnByValue": true, "awaitPromise": true}
}

// Eval returns the value of an expression, in which each %s is an argument as JSON.
func (b *Tab) Eval(format string, args ...any) gjson.Result {
	b.Helper()
	reply := b.call("Runtime.evaluate", script(format, args))
	if thrown := reply.Get("exceptionDetails"); thrown.Exists() {
		b.Fatalf("%s: %s", format, thrown)
	}
	return reply.Get("result.value")
}

// Until waits for an expression, as Eval takes it, to be true. It may throw until then.
func (b *Tab) Until(format string, args ...any) {
	b.Helper()
	// The page itself looks again, for a second at a time: a command costs far more than a look.
	params := script(`(async holds => {
		for (let looks = 0; looks < 20; looks++) {
			try { if (holds()) return true; } catch {}
			await new Promise(wake => setTimeout(wake, 50));
		}
	})(() => `+format+`)`, args)
	for deadline := time.Now().Add(patience); !b.try("Runtime.evaluate", params).Get("result.result.value").Bool(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.Fatalf("gave up waiting for %s; the page says:\n%.3000s", script(format, args)["expression"], b.Eval("document.body.innerText"))
		}
	}
}

// Shows waits until an element shows all the texts.
func (b *Tab) Shows(selector string, texts ...string) {
	b.Helper()
	b.Until("[...document.querySelectorAll(%s)].some(e => %s.every(text => e.innerText.includes(text)))", selector, append([]string{}, texts...))
}

// Point moves the pointer to a place in an element: from its top left corner, or from the right if x is negative.
func (b *Tab) Point(selector string, x, y float64) {
	b.Helper()
	box := b.box(selector)
	if x < 0 {
		x += box.Get("width").Num
	}
	b.call("Input.dispatchMouseEvent", object{"type": "mouseMoved", "x": box.Get("x").Num + x, "y": box.Get("y").Num + y})
}

// box is the element's first box: the middle of a link that wraps may lie between its lines.
func (b *Tab) box(selector string) gjson.Result {
	b.Helper()
	b.Shows(selector)
	return b.Eval("(e => (e.scrollIntoView({block: 'center'}), e.getClientRects()[0]?.toJSON()))(document.querySelector(%s))", selector)
}

// Click clicks the middle of an element. A live page may move it from under the pointer, and then it is tried again.
func (b *Tab) Click(selector string) {
	b.Helper()
	for range 20 {
		box := b.box(selector)
		b.Eval(`addEventListener('click', e => { if (!(window.hit = !!e.target.closest(%s))) { e.stopPropagation(); e.preventDefault(); } },
			{capture: true, once: true}); window.hit = false`, selector)
		for _, kind := range []string{"mousePressed", "mouseReleased"} {
			b.call("Input.dispatchMouseEvent", object{
				"type": kind, "button": "left", "clickCount": 1,
				"x": box.Get("x").Num + box.Get("width").Num/2, "y": box.Get("y").Num + box.Get("height").Num/2,
			})
		}
		if b.Eval("window.hit").Bool() {
			return
		}
	}
	b.Fatalf("%s cannot be clicked: something covers it", selector)
}

// Type enters text where the focus is.
func (b *Tab) Type(text string) {
	b.Helper()
	b.call("Input.insertText", object{"text": text})
}

// Press presses keys in turn, named as in KeyboardEvent.key.
func (b *Tab) Press(keys ...string) {
	b.Helper()
	codes := map[string]int{"Tab": 9, "Enter": 13, "Escape": 27, " ": 32, "End": 35, "Home": 36, "ArrowLeft": 37, "ArrowRight": 39, "ArrowDown": 40}
	for _, key := range keys {
		event := object{"type": "keyDown", "key": key, "windowsVirtualKeyCode": codes[key]}
		if key == "Enter" {
			event["text"] = "\r"
		}
		b.call("Input.dispatchKeyEvent", event)
		event["type"] = "keyUp"
		b.call("Input.dispatchKeyEvent", event)
	}
}

// Unnamed returns the roles of the controls that have no name for a screen reader.
func (b *Tab) Unnamed() (roles []string) {
	b.Helper()
	controls := strings.Fields("button link textbox searchbox combobox application")
	for _, node := range b.call("Accessibility.getFullAXTree", nil).Get("nodes").Array() {
		if role := node.Get("role.value").Str; slices.Contains(controls, role) && node.Get("name.value").Str == "" {
			roles = append(roles, role)
		}
	}
	return roles
}
