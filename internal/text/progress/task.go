package progress

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"drayman/internal/text/size"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
)

type task struct {
	*display
	name         string
	first, total int64
	began        time.Time
	done         atomic.Int64
	bar          atomic.Pointer[mpb.Bar]

	// Under the display's lock:
	timer *time.Timer
	ended bool
}

func (t *task) Add(bytes int64) {
	done := t.done.Add(bytes)
	if bar := t.bar.Load(); bar != nil {
		t.move(bar, done)
	}
}

// move stops short of the total, at which mpb would end the bar: only End may.
func (t *task) move(bar *mpb.Bar, done int64) { bar.SetCurrent(max(0, min(done, t.total-1))) }

func (t *task) show() {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.ended || t.closed:
	case t.terminal:
		t.addBar()
	default:
		t.println(strings.Join(strings.Fields(t.name+" "+t.textBar()+" "+t.figures()), " "))
		if t.total > 0 || t.done.Load() > 0 { // a bare wait is said once
			t.timer.Reset(lineEvery)
		}
	}
}

func (t *task) addBar() {
	if t.bars == nil {
		t.bars = mpb.New(mpb.WithOutput(t.out), mpb.WithAutoRefresh())
	}
	t.shown++
	style := mpb.NopStyle()
	name := t.name
	if t.total > 0 {
		style = mpb.BarStyle()
		if r := []rune(name); len(r) > 28 { // the end tells shards and quantisations apart
			name = string(r[:12]) + "…" + string(r[len(r)-15:])
		}
	}
	bar := t.bars.New(t.total, style, mpb.BarWidth(30),
		mpb.PrependDecorators(decor.Name(name)),
		mpb.AppendDecorators(decor.Any(func(decor.Statistics) string { return t.figures() })))
	t.move(bar, t.done.Load())
	t.bar.Store(bar)
}

func (t *task) End(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = true
	t.timer.Stop()
	if bar := t.bar.Swap(nil); bar != nil && !t.closed {
		bar.Abort(true)
		t.shown--
		if t.shown == 0 {
			t.bars.Wait()
			t.bars = nil
		}
	}
	switch done := t.done.Load(); {
	case done == 0 && t.total <= 0:
	case err != nil: // the caller reports why
		t.println(fmt.Sprintf("%s stopped at %s", t.name, amount(done, t.total)))
	case done < size.MiB && time.Since(t.began) < patience:
	default:
		t.println(fmt.Sprintf("%s %s 100%% %s in %.1fs", t.name, Bar(1), size.Format(max(done, t.total)), time.Since(t.began).Seconds()))
	}
}

// Bar draws a share from 0 to 1 in plain text.
func Bar(share float64) string {
	const width = 20
	full := int(share * width)
	return "[" + strings.Repeat("=", full) + strings.Repeat("-", width-full) + "]"
}

func (t *task) textBar() string {
	if t.total <= 0 {
		return ""
	}
	share := min(1, max(0, float64(t.done.Load())/float64(t.total)))
	return fmt.Sprintf("%s %d%%", Bar(share), int(share*100))
}

// figures leaves what was there at the start out of the rate.
func (t *task) figures() string {
	done := t.done.Load()
	if done == 0 && t.total <= 0 {
		return ""
	}
	text := amount(done, t.total)
	rate := float64(done-t.first) / time.Since(t.began).Seconds()
	if rate >= 1 {
		text += ", " + size.Format(int64(rate)) + "/s"
		if done < t.total {
			text += fmt.Sprintf(", %s left", time.Duration(float64(t.total-done)/rate+1)*time.Second)
		}
	}
	return text
}
