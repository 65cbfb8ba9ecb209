package termchat

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// These have the terminal mark the start and the end of a paste, or stop doing so.
const (
	pasteOn  = "\x1b[?2004h"
	pasteOff = "\x1b[?2004l"
)

// holdTypeAhead keeps what is typed or pasted during a reply for the line editor. The terminal would otherwise echo
// it into the reply, and cut long lines. Ctrl-C still sends its signal. The function undoes this, and anything that an
// unfinished line editor has done to the terminal.
func holdTypeAhead(stdout io.Writer) (restore func(), err error) {
	stdin := int(os.Stdin.Fd())
	usual, err := unix.IoctlGetTermios(stdin, getTermios)
	if err != nil {
		return nil, fmt.Errorf("read the terminal's settings: %w", err)
	}
	held := *usual
	held.Lflag &^= unix.ECHO | unix.ICANON
	held.Iflag &^= unix.ICRNL
	held.Cc[unix.VMIN], held.Cc[unix.VTIME] = 1, 0
	if err := unix.IoctlSetTermios(stdin, setTermios, &held); err != nil {
		return nil, fmt.Errorf("change the terminal's settings: %w", err)
	}
	return func() {
		_ = unix.IoctlSetTermios(stdin, setTermios, usual) // it fails only if the terminal has gone
		fmt.Fprint(stdout, pasteOff)
	}, nil
}
