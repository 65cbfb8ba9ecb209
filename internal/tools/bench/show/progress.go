package show

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"drayman/internal/text/phrase"
	"drayman/internal/text/progress"
	"drayman/internal/tools/bench/sweep"

	"golang.org/x/term"
)

// How often the running step is shown again, on a terminal and in a log.
const redrawEvery, logEvery = 500 * time.Millisecond, 10 * time.Second

// Progress is a sweep.Progress. It writes a line for each figure. The running step and the time left are a last
// line on a terminal. In a log they are written when a step begins, and now and then while it lasts.
type Progress struct {
	out    io.Writer
	width  int // zero if out is no terminal
	pieces atomic.Int64

	mu    sync.Mutex
	step  sweep.Step
	began time.Time
	timer *time.Timer // nil before the first step and after Stop
}

// NewProgress writes to w until Stop.
func NewProgress(w io.Writer) *Progress {
	p := &Progress{out: w}
	if f, ok := w.(*os.File); ok && progress.Terminal(w) {
		p.width, _, _ = term.GetSize(int(f.Fd())) // a terminal without a size is written to as a log is
	}
	return p
}

// Begin names the step that runs now.
func (p *Progress) Begin(step sweep.Step) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.step, p.began = step, time.Now()
	p.pieces.Store(0)
	if p.timer == nil {
		p.timer = time.AfterFunc(logEvery, p.tick)
	}
	p.draw()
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
	p.clear()
	if p.timer != nil {
		p.timer.Stop()
		p.timer = nil
	}
}

func (p *Progress) clear() {
	if p.width > 0 {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}

func (p *Progress) tick() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.timer != nil {
		p.draw()
	}
}

func (p *Progress) draw() {
	if p.width == 0 {
		fmt.Fprintln(p.out, p.line())
		p.timer.Reset(logEvery)
		return
	}
	// The cursor goes back, so that what others write takes the line's place.
	fmt.Fprintf(p.out, "\x1b[K%.*s\r", p.width-1, p.line())
	p.timer.Reset(redrawEvery)
}

func (p *Progress) line() string {
	line, elapsed := phrase.Plain(p.step.Name), time.Since(p.began)
	if p.step.Total > 0 {
		line = fmt.Sprintf("[%d/%d, %s] %s", p.step.Number, p.step.Total, p.step.Left(elapsed), line)
	}
	if elapsed >= time.Second {
		line += fmt.Sprintf(": %s so far", elapsed.Round(time.Second))
	}
	if n := p.pieces.Load(); n > 1 {
		line += fmt.Sprintf(", %d chunks", n)
	}
	return line
}
