package browser

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/chromedp/chromedp"
)

// One browser serves all tests, since its start is a large part of their cost.
var shared struct {
	sync.Mutex
	ctx  context.Context
	quit func()
}

// running returns the browser's context, and starts the browser if need be.
func running(t testing.TB) context.Context {
	path := find(t)
	shared.Lock()
	defer shared.Unlock()
	if shared.ctx == nil {
		allocator, stop := chromedp.NewExecAllocator(context.Background(), options(path)...)
		ctx, closeTab := chromedp.NewContext(allocator)
		quit := func() {
			closeTab()
			stop()
		}
		if err := chromedp.Do(ctx); err != nil {
			quit()
			t.Fatalf("cannot start %s: %v", path, err)
		}
		shared.ctx, shared.quit = ctx, quit
	}
	return shared.ctx
}

// Quit ends the browser and removes its profile. TestMain calls it after the tests.
func Quit() {
	if shared.quit != nil {
		shared.quit()
	}
}

func find(t testing.TB) string {
	for _, name := range []string{cmp.Or(os.Getenv("DRAYMAN_TEST_CHROMIUM"), "chromium"), "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	const why = "no chromium on PATH; install it, or name one in DRAYMAN_TEST_CHROMIUM"
	if os.Getenv("DRAYMAN_TEST_REQUIRE") == "1" {
		t.Fatal(why)
	}
	t.Skip(why)
	return ""
}

// options add to chromedp's own, which turn off the sandbox only for root.
func options(path string) []chromedp.ExecAllocatorOption {
	all := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU)
	for name, value := range map[string]any{
		// The browser can resolve no name, and so reaches only the addresses that a test gives it.
		"host-resolver-rules": "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "no-proxy-server": true, "disable-quic": true, "disable-component-update": true,
		// These save work.
		"disable-component-extensions-with-background-pages": true, "disable-software-rasterizer": true, "in-process-gpu": true,
		"force-prefers-reduced-motion": true, "disable-smooth-scrolling": true, "js-flags": "--no-opt --no-maglev",
		"disable-features": "PreloadTopChromeWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,SpareRendererForSitePerProcess," +
			"OptimizationHints,AutofillServerCommunication,MediaRouter,Translate",
	} {
		all = append(all, chromedp.Flag(name, value))
	}
	return all
}
