// Package browser drives tabs of headless Chromium as a user would, with a pointer and keys. It is a thin layer on
// chromedp that fails the test instead of returning errors.
package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/accessibility"
	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/tidwall/gjson"
)

// Width and Height are those of a new tab: a desktop's layout, with few pixels to paint.
const Width, Height = 1040, 480

// patience bounds every wait. Only a failing test uses it up.
const patience = 40 * time.Second

// Tab fails its test at the end if the page threw, logged, broke its content policy or asked another origin for anything.
type Tab struct {
	testing.TB
	ctx    context.Context
	origin string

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
	b := &Tab{TB: t, origin: origin}
	var closeTab func()
	b.ctx, closeTab = chromedp.NewContext(running(t), chromedp.WithNewWindow(true), chromedp.WithListener(b.note))
	t.Cleanup(func() {
		closeTab()
		b.report()
	})
	if err := chromedp.Do(b.ctx); err != nil { // the first call opens the tab, and a timeout on it would close the tab
		t.Fatal(err)
	}
	call(b, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true})
	b.Resize(Width, Height)
	b.Go(path)
	return b
}

func try[T any](b *Tab, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	return chromedp.Run(ctx, action)
}

func run[T any](b *Tab, action chromedp.Action[T]) T {
	b.Helper()
	value, err := try(b, action)
	if err != nil {
		b.Fatal(err)
	}
	return value
}

// call sends a command for which chromedp has no action.
func call[P, R any](b *Tab, command cdp.Command[P, R], params P) R {
	b.Helper()
	return run(b, func(ctx context.Context, t *chromedp.Target) (R, error) { return cdp.Call(ctx, t, command, params) })
}

func (b *Tab) note(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e := event.(type) {
	case *runtime.EventExceptionThrown, *runtime.EventConsoleAPICalled, *page.EventJavascriptDialogOpening:
		text, _ := json.Marshal(e) // events always encode
		b.problems = append(b.problems, string(text))
	case *log.EventEntryAdded:
		if e.Entry.Level == "error" {
			b.problems = append(b.problems, e.Entry.Text+" "+e.Entry.URL)
		}
	case *network.EventRequestWillBeSent:
		url := e.Request.URL
		b.requests = append(b.requests, url)
		// The browser's own audio controls load their icons from data: addresses.
		if !strings.HasPrefix(strings.TrimPrefix(url, "blob:"), b.origin+"/") && !strings.HasPrefix(url, "data:") {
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

// Reload returns once the new page has loaded.
func (b *Tab) Reload() {
	b.Helper()
	run(b, chromedp.Reload())
}

// Go opens a path. It waits for no load, since there is none if only the fragment changes.
func (b *Tab) Go(path string) {
	b.Helper()
	call(b, page.Navigate, page.NavigateParams{URL: b.origin + path})
}

// Resize sets the size of the viewport.
func (b *Tab) Resize(width, height int64) {
	b.Helper()
	run(b, chromedp.EmulateViewport(width, height))
}

// Prefer sets a media feature, such as prefers-color-scheme, in place of the last.
func (b *Tab) Prefer(feature, value string) {
	b.Helper()
	call(b, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: feature, Value: value}}})
}

// Screenshot saves a picture of the whole page in the folder that DRAYMAN_TEST_SCREENSHOTS names, if it names one.
func (b *Tab) Screenshot(name string) {
	b.Helper()
	dir := os.Getenv("DRAYMAN_TEST_SCREENSHOTS")
	if dir == "" {
		return
	}
	if err := os.WriteFile(filepath.Join(dir, name+".png"), run(b, chromedp.FullScreenshot(100)), 0o600); err != nil {
		b.Fatal(err)
	}
}

// script puts each argument into the format as a JSON value.
func script(format string, args []any) string {
	quoted := make([]any, len(args))
	for i, arg := range args {
		quoted[i], _ = json.Marshal(arg) // plain values always encode
	}
	return fmt.Sprintf(format, quoted...)
}

// Eval returns the value of an expression, in which each %s is an argument as JSON.
func (b *Tab) Eval(format string, args ...any) gjson.Result {
	b.Helper()
	return gjson.ParseBytes(run(b, chromedp.Evaluate[[]byte](script(format, args), chromedp.EvalAwaitPromise)))
}

// Until waits for an expression, as Eval takes it, to be true. It may throw, and the page may be replaced, until then.
func (b *Tab) Until(format string, args ...any) {
	b.Helper()
	// The page itself looks again, for a second at a time: a command costs far more than a look.
	// chromedp.Poll is no use here, since the page's content policy forbids the way that it compiles the expression.
	look := chromedp.Evaluate[bool](script(`(async holds => {
		for (let looks = 0; looks < 20; looks++) {
			try { if (holds()) return true; } catch {}
			await new Promise(wake => setTimeout(wake, 50));
		}
		return false;
	})(() => `+format+`)`, args), chromedp.EvalAwaitPromise)
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		holds, err := try(b, look)
		if holds {
			return
		}
		if time.Now().After(deadline) {
			b.Fatalf("gave up waiting for %s (error: %v); the page says:\n%.3000s", script(format, args), err, b.Eval("document.body.innerText"))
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
	run(b, chromedp.MouseEvent(chromedp.MouseMoved, box.Get("x").Num+x, box.Get("y").Num+y))
}

// box is the element's first box: the middle of a link that wraps may lie between its lines.
func (b *Tab) box(selector string) gjson.Result {
	b.Helper()
	b.Shows(selector)
	return b.Eval("(e => (e.scrollIntoView({block: 'center'}), e.getClientRects()[0]?.toJSON()))(document.querySelector(%s))", selector)
}

// Click clicks the middle of an element, and returns that place. A live page may move the element from under the
// pointer, and then it is tried again.
func (b *Tab) Click(selector string) (x, y float64) {
	b.Helper()
	for range 20 {
		box := b.box(selector)
		x, y = box.Get("x").Num+box.Get("width").Num/2, box.Get("y").Num+box.Get("height").Num/2
		b.Eval(`addEventListener('click', e => { if (!(window.hit = !!e.target.closest(%s))) { e.stopPropagation(); e.preventDefault(); } },
			{capture: true, once: true}); window.hit = false`, selector)
		b.ClickAt(x, y, 1)
		if b.Eval("window.hit").Bool() {
			return x, y
		}
	}
	b.Fatalf("%s cannot be clicked: something covers it", selector)
	return 0, 0
}

// ClickAt clicks whatever is at a place in the viewport. The second click of a double click has a count of 2.
func (b *Tab) ClickAt(x, y float64, count int) {
	b.Helper()
	run(b, chromedp.MouseClickXY(x, y, chromedp.ClickCount(count)))
}

// Type enters text where the focus is.
func (b *Tab) Type(text string) {
	b.Helper()
	call(b, input.InsertText, input.InsertTextParams{Text: text})
}

// Press presses keys in turn. Each is a character, or a constant of chromedp's package kb.
func (b *Tab) Press(keys ...string) {
	b.Helper()
	for _, key := range strings.Join(keys, "") {
		events := kb.Encode(key)
		down, up := events[0], events[len(events)-1]
		// The text goes with the key. chromedp.KeyEvent sends it apart, and so types it even if the page prevents that.
		down.Text = events[1].Text
		call(b, input.DispatchKeyEvent, *down)
		call(b, input.DispatchKeyEvent, *up)
	}
}

// Unnamed returns the roles of the controls that have no name for a screen reader.
func (b *Tab) Unnamed() (roles []string) {
	b.Helper()
	text := func(v *accessibility.Value) string {
		if v == nil {
			return ""
		}
		return gjson.ParseBytes(v.Value).Str
	}
	controls := strings.Fields("button link textbox searchbox combobox application")
	for _, node := range call(b, accessibility.GetFullAXTree, accessibility.GetFullAXTreeParams{}).Nodes {
		if role := text(node.Role); slices.Contains(controls, role) && text(node.Name) == "" {
			roles = append(roles, role)
		}
	}
	return roles
}
