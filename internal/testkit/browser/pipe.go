package browser

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

// patience bounds every wait. Only a failing test uses it up.
const patience = 40 * time.Second

type object = map[string]any

// chromium is a running browser. It speaks the DevTools protocol: JSON messages, each ended by a zero byte.
type chromium struct {
	cmd      *exec.Cmd
	profile  string
	commands *os.File
	exited   chan struct{}

	lastID    atomic.Int64
	replies   sync.Map // by id, a chan gjson.Result
	listeners sync.Map // by session, a func(gjson.Result)
}

// One browser serves all tests, since its start is a large part of their cost.
var shared struct {
	sync.Mutex
	*chromium
}

func running(t testing.TB) *chromium {
	path := find(t)
	shared.Lock()
	defer shared.Unlock()
	if shared.chromium == nil {
		c, err := start(path)
		if err != nil {
			t.Fatal(err)
		}
		shared.chromium = c
	}
	return shared.chromium
}

// Quit is for TestMain, after the tests. Without it the browser still ends with its pipe, but leaves its profile behind.
func Quit() {
	if c := shared.chromium; c != nil {
		_ = syscall.Kill(-c.cmd.Process.Pid, syscall.SIGKILL) // it may have crashed
		_ = c.cmd.Wait()
		_ = os.RemoveAll(c.profile)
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

// start runs Chromium. It can resolve no name, and so reaches only addresses that a test gives it.
func start(path string) (*chromium, error) {
	profile, err := os.MkdirTemp("", "drayman-chromium")
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(path, "--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic", "--no-first-run", "--user-data-dir="+profile,
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-extensions", "--disable-dev-shm-usage",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-startup-window",
		// These save work.
		"--disable-default-apps", "--disable-component-extensions-with-background-pages", "--disable-software-rasterizer", "--in-process-gpu",
		"--force-prefers-reduced-motion", "--disable-smooth-scrolling", "--js-flags=--no-opt --no-maglev",
		"--disable-features=PreloadTopChromeWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,SpareRendererForSitePerProcess,OptimizationHints,AutofillServerCommunication,MediaRouter,Translate")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it does not start as root otherwise
	}
	theirIn, commands, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirIn.Close()
	messages, theirOut, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer theirOut.Close()
	cmd.ExtraFiles, cmd.SysProcAttr, cmd.Env = []*os.File{theirIn, theirOut}, &syscall.SysProcAttr{Setpgid: true}, append(os.Environ(), "TMPDIR="+profile)
	c := &chromium{cmd: cmd, profile: profile, commands: commands, exited: make(chan struct{})}
	go c.read(bufio.NewReader(messages))
	return c, cmd.Start()
}

func (c *chromium) read(in *bufio.Reader) {
	defer close(c.exited)
	for {
		text, err := in.ReadString(0)
		if err != nil {
			return
		}
		message := gjson.Parse(text[:len(text)-1])
		if id := message.Get("id"); id.Exists() {
			if reply, ok := c.replies.LoadAndDelete(id.Int()); ok {
				reply.(chan gjson.Result) <- message
			}
		} else if listener, ok := c.listeners.Load(message.Get("sessionId").Str); ok {
			listener.(func(gjson.Result))(message)
		}
	}
}

// send returns the whole reply to a command. Without a session, that is one for the browser itself.
func (c *chromium) send(session, method string, params object) (gjson.Result, error) {
	id, reply := c.lastID.Add(1), make(chan gjson.Result, 1)
	c.replies.Store(id, reply)
	command := object{"id": id, "method": method}
	if params != nil {
		command["params"] = params
	}
	if session != "" {
		command["sessionId"] = session
	}
	text, _ := json.Marshal(command)                             // plain values always encode
	if _, err := c.commands.Write(append(text, 0)); err != nil { // a File lets one write end before the next begins
		return gjson.Result{}, err
	}
	select {
	case message := <-reply:
		return message, nil
	case <-c.exited:
		return gjson.Result{}, errors.New("the browser has exited")
	case <-time.After(patience):
		return gjson.Result{}, fmt.Errorf("no answer in %s", patience)
	}
}
