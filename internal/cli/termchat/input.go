package termchat

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"drayman/internal/text/progress"
)

const (
	firstPrompt = ">>> "
	nextPrompt  = "... "
	quotes      = `"""`
)

// errInterrupted says that the user pressed Ctrl-C with nothing typed.
var errInterrupted = errors.New("interrupted")

// input reads messages from the terminal on standard input.
type input struct {
	next func() (string, error)
	// close leaves the terminal as it was found.
	close func()
}

// newInput returns a line editor. That draws on standard output, so if the replies go to a pipe or a file, or the
// terminal cannot move its cursor, it returns a reader of plain lines.
func newInput(stdout, stderr io.Writer, h *history) (input, error) {
	if !progress.Terminal(stdout) {
		lines := bufio.NewReader(os.Stdin)
		return input{next: func() (string, error) { return readPlain(lines, stderr) }, close: func() {}}, nil
	}
	restore, err := holdTypeAhead(stdout)
	return input{next: newEditor(h).read, close: restore}, err
}

// read returns the next message, or io.EOF when the user has left. After ctx has ended, it must not be called again.
func (in input) read(ctx context.Context) (string, error) {
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	var message string
	done := make(chan error, 1)
	go func() {
		var err error
		message, err = in.next()
		done <- err
	}()
	select {
	case err := <-done:
		return message, err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// readPlain reads one message with only the editing that the terminal itself offers.
func readPlain(lines *bufio.Reader, prompts io.Writer) (string, error) {
	var message string
	for prompt := firstPrompt; ; prompt = nextPrompt {
		fmt.Fprint(prompts, prompt)
		line, err := lines.ReadString('\n')
		if err != nil {
			fmt.Fprintln(prompts)
			return "", err
		}
		message += line
		if !openQuote(message) {
			return strings.TrimSuffix(message, "\n"), nil
		}
	}
}

// openQuote reports whether a message, or the text of a /set system, has begun with """ and not yet ended with it.
func openQuote(message string) bool {
	if name, rest, ok := parseCommand(message); ok && name == "/set" {
		_, message = firstWord(rest)
	}
	inner, quoted := strings.CutPrefix(strings.TrimSpace(message), quotes)
	return quoted && !strings.HasSuffix(inner, quotes)
}

// unquote removes the """ around a message.
func unquote(message string) string {
	inner, quoted := strings.CutPrefix(strings.TrimSpace(message), quotes)
	if !quoted {
		return message
	}
	return strings.Trim(strings.TrimSuffix(inner, quotes), "\n")
}
