package worker

import (
	"bytes"
	"cmp"
	"io"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"
)

const (
	maxLine = 2048 // bytes kept of a line
	// maxRawLine leaves room to mask a secret that straddles the cut.
	maxRawLine = 4 * maxLine
	keptLines  = 200 // for explaining an exit
	// recentLineAge is how long before its exit a ready worker may have printed a line that is taken to explain the
	// exit.
	recentLineAge = 3 * time.Second
	// minSecret keeps values such as "true" from being masked everywhere.
	minSecret = 6
)

// output carries one run's standard output and error to the log.
type output struct {
	p       *Process
	mask    *strings.Replacer
	newLine chan struct{} // has a value if a line came since it was last read
	pipes   [2]*os.File   // the reading ends: standard output, then error
	wg      sync.WaitGroup

	mu   sync.Mutex
	last []said
}

func newOutput(p *Process, env []string) *output {
	return &output{p: p, mask: masker(env, p.launch.Token), newLine: make(chan struct{}, 1)}
}

// open returns the writing ends.
func (o *output) open() (stdout, stderr *os.File, err error) {
	o.pipes[0], stdout, err = os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	o.pipes[1], stderr, err = os.Pipe()
	if err != nil {
		o.pipes[0].Close()
		stdout.Close()
		return nil, nil, err
	}
	return stdout, stderr, nil
}

func (o *output) read() {
	for i, pipe := range o.pipes {
		o.wg.Go(func() {
			w := &lineWriter{mask: o.mask, emit: func(text string) { o.add(text, i == 1) }}
			_, _ = io.Copy(w, pipe)
			w.Close()
		})
	}
}

func (o *output) add(text string, stderr bool) {
	if o.p.ready.Err() == nil {
		// Drop the access log of the readiness probes. It would fill the log, and each line would trigger another
		// probe.
		if strings.Contains(text, "GET "+o.p.readyPath()) || strings.Contains(text, "GET "+modelsPath) {
			return
		}
		select {
		case o.newLine <- struct{}{}:
		default:
		}
	}
	o.p.log.add(text)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.last = append(o.last, said{Line{time.Now(), text}, stderr})
	if len(o.last) > keptLines {
		o.last[0] = said{}
		o.last = o.last[1:]
	}
}

// close reads what is left.
func (o *output) close() {
	for _, pipe := range o.pipes {
		_ = pipe.SetReadDeadline(time.Now().Add(pipeTimeout))
		defer pipe.Close()
	}
	o.wg.Wait()
}

// recentLines returns the lines that may explain an exit at the given time.
func (o *output) recentLines(ended time.Time) []said {
	o.mu.Lock()
	defer o.mu.Unlock()
	served := o.p.ready.Err() != nil
	return slices.DeleteFunc(slices.Clone(o.last), func(l said) bool { return served && ended.Sub(l.Time) > recentLineAge })
}

// lineWriter turns a byte stream into lines that are safe to show. Of a line that is redrawn with \r, as
// progress bars are, only the last state is kept.
type lineWriter struct {
	mask *strings.Replacer
	emit func(string)

	line     []byte
	returned bool // a \r came last
}

func (w *lineWriter) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		end := bytes.IndexAny(rest, "\r\n")
		if end < 0 {
			end = len(rest)
		}
		if end > 0 && w.returned {
			w.line, w.returned = w.line[:0], false
		}
		w.line = append(w.line, rest[:min(end, maxRawLine-len(w.line))]...)
		if end == len(rest) {
			break
		}
		w.returned = rest[end] == '\r'
		if !w.returned {
			w.Close()
		}
		rest = rest[end+1:]
	}
	return len(data), nil
}

// Close emits the line so far.
func (w *lineWriter) Close() {
	if text := w.mask.Replace(plain(string(w.line))); text != "" {
		w.emit(cut(text, maxLine))
	}
	w.line = w.line[:0]
}

var escapes = regexp.MustCompile(`\x1b\[[0-?]*[ -/]*[@-~]`)

// plain removes colours and whatever else a terminal would act on.
func plain(s string) string {
	if strings.Contains(s, "\x1b") {
		s = escapes.ReplaceAllString(s, "")
	}
	return strings.TrimRight(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\t' {
			return -1
		}
		return r
	}, s), " \t")
}

func cut(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit], "") + "…"
}

// masker hides the token, and the values of env that look like secrets.
func masker(env []string, token string) *strings.Replacer {
	secrets := []string{token}
	for _, entry := range env {
		if name, value, _ := strings.Cut(entry, "="); looksSecret(name, value) {
			// Output is masked line by line.
			secrets = append(secrets, strings.Split(value, "\n")...)
		}
	}
	// The longest goes first, or a secret that begins with another would show its end.
	slices.SortFunc(secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, secret := range secrets {
		secret = strings.TrimSpace(secret)
		if len(secret) >= minSecret || secret != "" && secret == token {
			pairs = append(pairs, secret, "***")
		}
	}
	return strings.NewReplacer(pairs...)
}

func looksSecret(name, value string) bool {
	if len(value) < minSecret {
		return false
	}
	for word := range strings.SplitSeq(strings.ToUpper(name), "_") {
		for _, hint := range []string{"KEY", "KEYS", "TOKEN", "SECRET", "PASSWORD", "PASSWD", "PASS", "PASSPHRASE", "CREDENTIALS", "AUTH"} {
			if strings.HasSuffix(word, hint) {
				return true
			}
		}
	}
	if u, err := url.Parse(value); err == nil {
		if _, has := u.User.Password(); has {
			return true
		}
	}
	return strings.HasPrefix(value, "sk-") || strings.HasPrefix(value, "hf_")
}
