package browser

import (
	"bufio"
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

// patience bounds every wait. Only a failing test uses it up.
const patience = 40 * time.Second

type object = map[string]any

// pipe speaks the DevTools protocol to a Chromium of its own: JSON messages, each ended by a zero byte.
type pipe struct {
	testing.TB
	commands *os.File
	session  string
	lastID   int64
	replies  chan gjson.Result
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

// start runs Chromium until the test ends. It can resolve no name, and so reaches only addresses that the test gives it.
func start(t testing.TB, onEvent func(gjson.Result)) *pipe {
	cmd := exec.Command(find(t), "--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-extensions", "--disable-dev-shm-usage",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-startup-window",
		// These save work at the start.
		"--disable-default-apps", "--disable-component-extensions-with-background-pages", "--disable-software-rasterizer", "--in-process-gpu",
		"--disable-features=PreloadTopChromeWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,SpareRendererForSitePerProcess,OptimizationHints,AutofillServerCommunication,MediaRouter,Translate")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it does not start as root otherwise
	}
	p := &pipe{TB: t, replies: make(chan gjson.Result, 16)}
	profile, err := os.MkdirTemp("", "drayman-chromium") // not TempDir, whose removal fails the test if a child still writes
	p.must(err)
	theirIn, commands, err := os.Pipe()
	p.must(err)
	defer theirIn.Close()
	messages, theirOut, err := os.Pipe()
	p.must(err)
	defer theirOut.Close()
	p.commands, cmd.ExtraFiles, cmd.SysProcAttr = commands, []*os.File{theirIn, theirOut}, &syscall.SysProcAttr{Setpgid: true}
	cmd.Args, cmd.Env = append(cmd.Args, "--user-data-dir="+profile), append(os.Environ(), "TMPDIR="+profile)
	p.must(cmd.Start())

	var reader sync.WaitGroup
	reader.Go(func() { p.read(bufio.NewReader(messages), onEvent) })
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // it may have crashed
		_ = cmd.Wait()
		commands.Close()
		messages.Close()
		reader.Wait()
		_ = os.RemoveAll(profile)
	})
	return p
}

func (p *pipe) read(in *bufio.Reader, onEvent func(gjson.Result)) {
	defer close(p.replies)
	for {
		text, err := in.ReadString(0)
		if err != nil {
			return
		}
		if message := gjson.Parse(text[:len(text)-1]); message.Get("id").Exists() {
			p.replies <- message
		} else {
			onEvent(message)
		}
	}
}

func (p *pipe) must(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

// try returns the whole reply to a command.
func (p *pipe) try(method string, params object) gjson.Result {
	p.Helper()
	p.lastID++
	command := object{"id": p.lastID, "method": method}
	if params != nil {
		command["params"] = params
	}
	if p.session != "" {
		command["sessionId"] = p.session
	}
	text, err := json.Marshal(command)
	p.must(err)
	_, err = p.commands.Write(append(text, 0))
	p.must(err)
	select {
	case reply, open := <-p.replies:
		if !open {
			p.Fatalf("Chromium exited during %s", method)
		}
		return reply
	case <-time.After(patience):
		p.Fatalf("Chromium did not answer %s", method)
		return gjson.Result{}
	}
}

func (p *pipe) call(method string, params object) gjson.Result {
	p.Helper()
	reply := p.try(method, params)
	if failure := reply.Get("error"); failure.Exists() {
		p.Fatalf("%s: %s", method, failure)
	}
	return reply.Get("result")
}
