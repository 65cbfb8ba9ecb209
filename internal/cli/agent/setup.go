package agent

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"drayman/internal/sys/atomicfile"
)

const (
	// keyVar holds the API key in the agent's environment. Most agents can be told to read it there.
	keyVar = "DRAYMAN_API_KEY"
	// placeholderKey is sent to a server without keys, because agents ask for a login if they have no key.
	placeholderKey = "none"
	// maxSettings bounds a settings file of the user's, in bytes.
	maxSettings = 16 << 20
)

type object = map[string]any

// setup collects the command of one run.
type setup struct {
	Options
	// user is the environment that drayman was started with, and env is the agent's.
	user, env environment
	// args go before the user's arguments.
	args []string
}

// replyTokens is the part of the context that an agent keeps free for a reply.
func (s *setup) replyTokens() int { return min(s.Context/4, 32000) }

// userDir is where the agent keeps the user's settings when drayman does not start it.
func (s *setup) userDir(variable, inHome string) string {
	dir := s.user[variable]
	if dir == s.Dir { // drayman was called by an agent that it had started
		dir = ""
	}
	return cmp.Or(dir, filepath.Join(s.user["HOME"], inHome))
}

// write stores a file in the agent's folder, and returns its path. The name includes a hash of the text,
// so that a run with other settings does not replace a file that this run has yet to read.
func (s *setup) write(name string, text []byte) (string, error) {
	sum := sha256.Sum256(text)
	path := filepath.Join(s.Dir, "launch", fmt.Sprintf("%x-%s", sum[:6], name))
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return "", err
	}
	return path, atomicfile.Write(path, text, 0o600)
}

// passJSON gives the agent a file of settings as the value of a flag.
func (s *setup) passJSON(flag, name string, settings any) error {
	text, err := json.MarshalIndent(settings, "", "  ")
	if err != nil {
		return err
	}
	path, err := s.write(name, text)
	s.args = append(s.args, flag+"="+path)
	return err
}

// seed gives the agent's folder a file that the agent may then change, unless it is there already.
func (s *setup) seed(name, text string) error {
	path := filepath.Join(s.Dir, name)
	_, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return atomicfile.Write(path, []byte(text+"\n"), 0o600)
	}
	return err
}

// link makes files and folders of the user's appear in the agent's folder, unless it has its own of that name.
func (s *setup) link(userDir string, names ...string) error {
	for _, name := range names {
		theirs, err := filepath.Abs(filepath.Join(userDir, name))
		if err != nil {
			return err
		}
		if _, err := os.Stat(theirs); err != nil {
			continue
		}
		err = os.Symlink(theirs, filepath.Join(s.Dir, name))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}
