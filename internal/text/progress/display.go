package progress

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"drayman/internal/text/phrase"
	"drayman/internal/text/size"

	"github.com/vbauerster/mpb/v8"
	"golang.org/x/term"
)

const (
	// patience is how long a task must last to be worth a bar or a line while it runs.
	patience = 300 * time.Millisecond
	// lineEvery spaces a task's lines where there is no terminal.
	lineEvery = 5 * time.Second
)

// New returns a Reporter that draws bars if w is a terminal, and otherwise writes a plain line now
// and then. Each task but the smallest leaves one line when it ends. The function stops the bars and
// silences the Reporter. While no task is open there is no goroutine and no timer.
func New(w io.Writer) (Reporter, func()) {
	d := &display{out: w, terminal: Terminal(w)}
	return d, d.close
}

// Terminal reports whether w is one on which a line can be drawn again.
func Terminal(w io.Writer) bool {
	f, isFile := w.(*os.File)
	return isFile && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"
}

type display struct {
	out      io.Writer
	terminal bool

	mu     sync.Mutex
	closed bool
	bars   *mpb.Progress // nil while no bar is shown
	shown  int
}

func (d *display) Start(name string, done, total int64) Task {
	t := &task{display: d, name: phrase.Plain(name), first: done, total: total, began: time.Now()}
	t.done.Store(done)
	d.mu.Lock()
	defer d.mu.Unlock()
	t.timer = time.AfterFunc(patience, t.show)
	return t
}

func (d *display) Note(text string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.println(phrase.Plain(text))
}

// println writes above the bars, if there are any.
func (d *display) println(line string) {
	switch {
	case d.closed:
	case d.bars != nil:
		fmt.Fprintln(d.bars, line)
	default:
		fmt.Fprintln(d.out, line)
	}
}

func (d *display) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.bars != nil {
		d.bars.Shutdown()
	}
	d.closed, d.bars = true, nil
}

func amount(done, total int64) string {
	if total <= 0 {
		return size.Format(done)
	}
	return size.Format(done) + " / " + size.Format(total)
}
