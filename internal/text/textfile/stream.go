package textfile

import (
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader is Plain for a file that is too long to hold in memory: it gives UTF-8 with line feeds and no
// byte order mark. The lines of a Markdown fence stay, since only the file's end tells whether it has one.
func NewReader(r io.Reader) io.Reader {
	return &lineFeeds{from: transform.NewReader(r, unicode.BOMOverride(transform.Nop))}
}

// lineFeeds turns CRLF and CR into LF.
type lineFeeds struct {
	from    io.Reader
	afterCR bool
}

func (l *lineFeeds) Read(p []byte) (int, error) {
	n, err := l.from.Read(p)
	out := p[:0]
	for _, b := range p[:n] {
		if b == '\r' {
			out = append(out, '\n')
		} else if b != '\n' || !l.afterCR {
			out = append(out, b)
		}
		l.afterCR = b == '\r'
	}
	return len(out), err
}
