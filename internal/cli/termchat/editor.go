package termchat

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"
	"github.com/reeflective/readline"
	"github.com/reeflective/readline/inputrc"
	"golang.org/x/term"

	"drayman/internal/text/phrase"
)

// A paste with more lines or bytes than these is shown as a label, because the editor cannot redraw a message that
// is taller than the terminal.
const (
	mostPastedLines = 10
	mostPastedBytes = 1000
)

// editor is the line editor, on the process's own standard input and output.
type editor struct {
	shell *readline.Shell
	// pastes has the label and then the text of each long paste.
	pastes []string
	// cursorRow is the row of the message on which the last redraw left the cursor.
	cursorRow int
}

func newEditor(h *history) *editor {
	shell := readline.NewShell(inputrc.WithApp("drayman"))
	e := &editor{shell: shell}
	settings := shell.Config.Vars
	settings["enable-bracketed-paste"] = true // a pasted line feed does not send the message
	settings["convert-meta"] = false          // letters beyond ASCII are text, not keys pressed with Alt
	settings["cursor-emacs"] = "default"      // the cursor keeps its shape
	// Asking the terminal for the cursor's position loses keys that arrive with the answer, and hangs if none comes.
	settings["cursor-position-probe"] = false

	shell.Prompt.Primary(func() string {
		e.makeRoom()
		return firstPrompt
	})
	shell.History.Add("history", expandedHistory{h, e})
	shell.AcceptMultiline = func(line []rune) bool { return !openQuote(string(line)) }
	shell.PasteTransformer = e.paste
	abort := shell.Keymap.Commands()["abort"]
	shell.Keymap.Register(map[string]func(){
		"abort":          func() { e.discard(abort) },
		"self-insert":    e.insertTyped,
		"insert-newline": func() { shell.Cursor().InsertAt('\n') },
	})
	keys := shell.Config.Binds["emacs"]
	keys[string(inputrc.Enmeta('\r'))] = inputrc.Bind{Action: "insert-newline"}
	keys["\t"] = inputrc.Bind{Action: "self-insert"}
	return e
}

// read returns the next message. Ctrl-C discards what was typed, and is errInterrupted only if that was nothing.
func (e *editor) read() (string, error) {
	e.cursorRow = 0
	message, err := e.shell.Readline()
	fmt.Print(pasteOn) // the library has just turned this off, but a paste during the reply must be marked too
	if errors.Is(err, readline.ErrInterrupt) {
		if message == "" {
			return "", errInterrupted
		}
		return "", nil
	}
	return e.expand(message), err
}

// discard is Ctrl-C. The library's command ignores it when the next key has already arrived, so that command is left
// only to end a search of the history.
func (e *editor) discard(endSearch func()) {
	if e.shell.Keymap.Local() != "" {
		endSearch()
		return
	}
	e.shell.Display.AcceptLine()
	e.shell.History.Accept(false, false, readline.ErrInterrupt)
}

// insertTyped replaces the library's command, which keeps only the first code point of a character, and so loses
// accents and the vowels of Indic scripts. It also misplaces the cursor after a wide character.
func (e *editor) insertTyped() {
	typed := string(e.shell.Keys.Caller())
	if typed == "\r\n" { // to the library, these two are one character
		e.shell.Keymap.Commands()["accept-line"]()
		return
	}
	if strings.HasPrefix(typed, "\x1b") { // a key with Alt that has no meaning
		return
	}
	e.shell.History.SkipSave()
	e.shell.Cursor().InsertAt([]rune(typed)...)
}

// paste returns what stands for pasted text in the editor.
func (e *editor) paste(text string) string {
	lines := strings.Count(strings.TrimRight(text, "\n"), "\n") + 1
	if lines <= mostPastedLines && len(text) <= mostPastedBytes && harmless(text) == text {
		return text
	}
	if i := slices.Index(e.pastes, text); i%2 == 1 {
		return e.pastes[i-1]
	}
	start, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	summary := runewidth.Truncate(phrase.Plain(start), 24, "") + "... " + phrase.Count(lines, "line")
	label := "[" + summary + "]"
	for n := 2; slices.Contains(e.pastes, label); n++ {
		label = fmt.Sprintf("[%s, #%d]", summary, n)
	}
	e.pastes = append(e.pastes, label, text)
	return label
}

// expand puts the pasted texts in place of their labels.
func (e *editor) expand(message string) string {
	return strings.NewReplacer(e.pastes...).Replace(message)
}

// expandedHistory stores messages as they were sent, and has the editor show the long ones as it shows a paste.
type expandedHistory struct {
	*history
	editor *editor
}

func (h expandedHistory) Write(message string) (int, error) {
	return h.history.Write(h.editor.expand(message))
}

func (h expandedHistory) GetLine(i int) (string, error) {
	message, err := h.history.GetLine(i)
	return h.editor.paste(message), err
}

// makeRoom runs before each redraw, and scrolls the terminal until there is a free row below the message. The
// library needs that row, and without asking for the cursor's position it would draw over the line above instead.
func (e *editor) makeRoom() {
	width, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil || width == 0 {
		return
	}
	line := []rune(*e.shell.Line())
	below := min(max(lastRow(line, width)-e.cursorRow, 0)+1, height-1)
	e.cursorRow = lastRow(line[:e.shell.Cursor().Pos()], width)
	const downOrScroll = "\x1bD"
	fmt.Printf("%s\x1b[%dA", strings.Repeat(downOrScroll, max(below, 0)), below)
}

// lastRow is the row on which text ends, counted from zero, when each of its lines is indented as far as the prompt.
func lastRow(text []rune, width int) int {
	const tab = "     " // as the library draws one
	rows := 0
	for line := range strings.SplitSeq(strings.ReplaceAll(string(text), "\t", tab), "\n") {
		rows += 1 + (len(firstPrompt)+runewidth.StringWidth(line))/width
	}
	return rows - 1
}
