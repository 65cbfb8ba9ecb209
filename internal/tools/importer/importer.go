// Package importer writes a drayman.yaml equivalent to another server's
// configuration, with a list of what could not be carried over.
package importer

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"drayman/internal/config"
	"drayman/internal/sys/atomicfile"
	"drayman/internal/text/phrase"
	"drayman/internal/text/textfile"
)

// Kind says how a note's setting was affected by the import.
type Kind string

// The kinds of note, the most pressing first.
const (
	ToDo    Kind = "to_do"   // the file works once the user has done this
	Dropped Kind = "dropped" // not carried over
	Changed Kind = "changed" // carried over, but not to quite the same effect
)

// Note is one thing that the user should know. Its JSON form is public.
type Note struct {
	Kind   Kind   `json:"kind"`
	Line   int    `json:"line,omitempty"` // in the source, if that is a file
	What   string `json:"what"`           // a key, or a model's name
	Reason string `json:"reason"`
}

func (n Note) String() string {
	if n.Line == 0 {
		return n.What + ": " + n.Reason
	}
	return fmt.Sprintf("line %d, %s: %s", n.Line, n.What, n.Reason)
}

// Result is a configuration that has not been written yet.
type Result struct {
	Header  string // the comment at the top
	File    Map
	Notes   []Note
	Private bool // it may hold secrets, so only its owner is to read it
}

var titles = map[Kind]string{ToDo: "To do before serving", Dropped: "Not carried over", Changed: "Carried over with a difference"}

// Section is the notes of one kind.
type Section struct {
	Title string
	Notes []Note
}

// Sections returns the notes by kind, each kind in the order of its lines.
func (r Result) Sections() (sections []Section) {
	for _, kind := range []Kind{ToDo, Dropped, Changed} {
		notes := slices.DeleteFunc(slices.Clone(r.Notes), func(n Note) bool { return n.Kind != kind })
		slices.SortStableFunc(notes, func(a, b Note) int { return a.Line - b.Line })
		if len(notes) > 0 {
			sections = append(sections, Section{titles[kind], notes})
		}
	}
	return sections
}

// Text returns the file, with the notes as a comment at its end.
func (r Result) Text() []byte {
	var w writer
	w.comment("", r.Header)
	w.entries("", r.File)
	for _, s := range r.Sections() {
		w.WriteString("\n")
		w.comment("", s.Title+":")
		for _, n := range s.Notes {
			w.comment("", "- "+n.String())
		}
	}
	return w.Bytes()
}

// Reminders returns warnings for `drayman check` about the notes still at the
// end of an imported file: one for each thing to do, and one that counts the
// others. It returns none if the file cannot be read.
func Reminders(path string) (warnings []string) {
	text, _ := textfile.Read(path, maxFile)
	var kind Kind
	differences := 0
	for line := range strings.Lines(string(text)) {
		line = strings.TrimSpace(line)
		note, isNote := strings.CutPrefix(line, "# - ")
		switch {
		case isNote && kind == ToDo:
			warnings = append(warnings, fmt.Sprintf("left to do by the import (delete it from the end of the file once it is done): %s", note))
		case isNote && kind != "":
			differences++
		default:
			kind = ""
			for k, title := range titles {
				if line == "# "+title+":" {
					kind = k
				}
			}
		}
	}
	if differences > 0 {
		warnings = append(warnings, fmt.Sprintf("the end of the file lists %s from the set-up that was imported; read the list, and then delete it",
			phrase.Count(differences, "difference")))
	}
	return warnings
}

// maxFile is more than any configuration may have.
const maxFile = 16 << 20

// Check parses the result as the server would at path, except that it does not
// read the keys' environment variables.
func (r Result) Check(path string) (*config.Config, error) {
	cfg, err := config.ParseWithoutSecrets(path, r.Text())
	if err != nil {
		return nil, fmt.Errorf("nothing was written, since drayman could not read the result (`-o -` prints it):\n%w", err)
	}
	return cfg, nil
}

// Write writes the file atomically. It overwrites an existing one only if
// replace is set.
func (r Result) Write(path string, replace bool) error {
	if _, err := os.Lstat(path); err == nil && !replace {
		return fmt.Errorf("%s exists, and was left as it is; name another file with -o, or replace it with --force", path)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		if info, err := os.Stat(target); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a plain file; name one with -o, or print the result with `-o -`", path)
		}
		path = target
	}
	perm := fs.FileMode(0o644)
	if r.Private {
		perm = 0o600
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(path, r.Text(), perm)
}

// Listen returns the address to listen on. llama-swap and Ollama admit any
// machine, but drayman needs keys or trusted networks for that. So without
// keys, an address other than loopback is replaced by loopback, with a note.
func Listen(address string, keys bool) (string, []Note) {
	_, port, err := net.SplitHostPort(address)
	if err != nil || keys || new(config.Config).CheckListen(address) == nil {
		return address, nil
	}
	return net.JoinHostPort("127.0.0.1", port), []Note{{Kind: ToDo, What: "listen", Reason: fmt.Sprintf(
		"only this machine can call; for others and for containers, set it to %q, and add `keys` or `trusted_networks`, such as [192.168.1.0/24]", address)}}
}
