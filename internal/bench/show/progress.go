package show

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"drayman/internal/phrase"

	"golang.org/x/term"
)

// Progress is a sweep.Progress. It writes a line for each figure, and on a terminal keeps a last line for
// the step that is running.
type Progress struct {
	out    io.Writer
	width  int // zero if out is no terminal
	pieces atomic.Int64

	mu    sync.Mutex
	step  string
	began time.Time
	timer *time.Timer
}

// NewProgress writes to w until Stop.
func NewProgress(w io.Writer) *Progress {
	p := &Progress{out: w}
	if f, ok := w.(*os.File); ok && os.Getenv("TERM") != "dumb" {
		p.width, _, _ = term.GetSize(int(f.Fd())) // it fails on a file or a pipe
	}
	return p
}

// Begin names the step that runs now. The total is zero until it is known.
func (p *Progress) Begin(step string, number, total int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.step, p.began = phrase.Plain(step), time.Now(); total > 0 {
		p.step = fmt.Sprintf("[%d/%d] %s", number, total, p.step)
	}
	p.pieces.Store(0)
	if p.width > 0 && p.timer == nil {
		p.timer = time.AfterFunc(0, p.draw)
	}
}

// Token counts a piece of output.
func (p *Progress) Token() { p.pieces.Add(1) }

// Say writes a line that stays.
func (p *Progress) Say(line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.clear()
	fmt.Fprintln(p.out, phrase.Plain(line))
}

// Stop takes the last line away.
func (p *Progress) Stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.clear(); p.timer != nil {
		p.timer.Stop()
	}
	p.width = 0
}

func (p *Progress) clear() {
	if p.width > 0 {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}

func (p *Progress) draw() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.width == 0 {
		return
	}
	line := fmt.Sprintf("%s: %s", p.step, time.Since(p.began).Round(time.Second))
	if n := p.pieces.Load(); n > 1 {
		line += fmt.Sprintf(", %d chunks", n)
	}
	// The cursor goes back, so that what others write takes the line's place.
	fmt.Fprintf(p.out, "\x1b[K%.*s\r", p.width-1, line)
	p.timer.Reset(500 * time.Millisecond)
}
