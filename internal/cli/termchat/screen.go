package termchat

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/mattn/go-runewidth"
	"golang.org/x/term"

	"drayman/internal/text/phrase"
	"drayman/internal/text/progress"
)

const (
	eraseLine = "\r\x1b[K"
	faint     = "\x1b[2m"
	normal    = "\x1b[0m"
	// logAfter is how long a wait must last to get a line where there is no terminal to draw it on.
	logAfter = 2 * time.Second
)

// stream is standard output or standard error.
type stream struct {
	io.Writer
	terminal bool
	midLine  bool // the last byte was not a line feed
}

// screen owns both output streams, so that the live line never runs into a reply. It is safe for concurrent use.
type screen struct {
	mu       sync.Mutex
	out, log stream
	draws    bool // the log is a terminal that can redraw a line
	styled   bool

	live     bool   // the live line is showing
	topic    string // of the last wait that was logged
	thinking bool   // reasoning is being shown
	replying bool   // some text of this reply has been written
	// err is the first failure to write a reply.
	err error
}

func newScreen(stdout, stderr io.Writer) *screen {
	draws := progress.Terminal(stderr)
	return &screen{
		out: stream{Writer: stdout, terminal: IsTerminal(stdout)}, log: stream{Writer: stderr, terminal: IsTerminal(stderr)},
		draws: draws, styled: draws && os.Getenv("NO_COLOR") == "",
	}
}

// IsTerminal reports whether a stream is a terminal.
func IsTerminal(stream any) bool {
	f, isFile := stream.(*os.File)
	return isFile && term.IsTerminal(int(f.Fd()))
}

// harmless keeps a model's text from steering the terminal. Control characters become visible, as ^[ does in a pager.
// It needs no state, so a sequence that is split over several pieces cannot get past it.
func harmless(text string) string {
	var out strings.Builder
	for _, r := range text {
		switch {
		case r == '\n' || r == '\t' || !unicode.IsControl(r):
			out.WriteRune(r)
		case r == '\r': // it is almost always half of a line ending
		case r < 0x80:
			out.WriteString("^" + string(r^0x40))
		default:
			fmt.Fprintf(&out, "<U+%04X>", r)
		}
	}
	return out.String()
}

// text writes a piece of the reply. A pipe or a file gets it unchanged.
func (s *screen) text(piece string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.erase()
	s.endThinking()
	if s.out.terminal {
		piece = harmless(piece)
	}
	if piece == "" {
		return
	}
	_, err := io.WriteString(s.out, piece)
	if err != nil && s.err == nil {
		s.err = fmt.Errorf("write the reply: %w", err)
	}
	s.replying, s.out.midLine = true, !strings.HasSuffix(piece, "\n")
}

// reasoning writes a piece of the model's reasoning, set apart from the reply.
func (s *screen) reasoning(piece string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.erase()
	if !s.thinking {
		s.thinking = true
		s.startLine()
		s.aside("Thinking...\n")
	}
	s.aside(harmless(piece))
}

func (s *screen) endThinking() {
	if s.thinking {
		s.thinking = false
		s.startLine()
		s.aside("...done thinking.\n\n")
	}
}

// endReply ends the reply's last line.
func (s *screen) endReply() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.erase()
	s.endThinking()
	if s.out.midLine {
		fmt.Fprintln(s.out)
		s.out.midLine = false
	}
	s.startLine()
	s.replying, s.topic = false, ""
}

// status shows the live line. Without a terminal it writes one line for each cause of a long wait.
func (s *screen) status(topic, text string, elapsed time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	text = phrase.Plain(text)
	switch {
	case s.replying && !s.out.terminal:
		// Whatever reads the reply may be printing it on this terminal, and the line would erase that.
	case s.draws:
		s.startLine()
		width, _, _ := term.GetSize(int(s.log.Writer.(*os.File).Fd())) // zero is unknown
		s.aside(eraseLine + runewidth.Truncate(text, cmp.Or(width, 80)-1, "..."))
		s.live, s.log.midLine = true, false
	case elapsed >= logAfter && topic != s.topic:
		s.topic = topic
		s.startLine()
		s.aside(text + "\n")
	}
}

func (s *screen) clearStatus() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.erase()
}

// note writes lines of drayman's own, which may quote a server or a file.
func (s *screen) note(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.startLine()
	s.aside(harmless(fmt.Sprintf(format, args...)) + "\n")
}

// print writes what a command was asked to show.
func (s *screen) print(text string) { fmt.Fprintln(s.log, harmless(text)) }

func (s *screen) fail(err error) { s.print("Error: " + err.Error()) }

func (s *screen) blankLine() { s.print("") }

// The methods below need the lock.

// aside writes to the log, fainter than a reply where that is possible.
func (s *screen) aside(text string) {
	if text == "" {
		return
	}
	s.log.midLine = !strings.HasSuffix(text, "\n")
	if s.styled {
		text = faint + text + normal
	}
	fmt.Fprint(s.log, text)
}

// startLine makes sure that what the log gets next begins a line.
func (s *screen) startLine() {
	if s.out.terminal && s.log.terminal && s.out.midLine {
		s.out.midLine, s.log.midLine = false, true
	}
	if s.log.midLine {
		fmt.Fprintln(s.log)
		s.log.midLine = false
	}
}

func (s *screen) erase() {
	if s.live {
		fmt.Fprint(s.log, eraseLine)
		s.live = false
	}
}
