// Package launcher finds the program that a command really runs: behind shell scripts, env and the dynamic loader.
// It reads files, and runs nothing.
package launcher

import (
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxDepth stops scripts that call each other.
const maxDepth = 6

// Target is what a command comes to.
type Target struct {
	// Command is the program, by its full path, and the arguments that it gets.
	Command []string
	// Loader is the dynamic loader with its options, if the program is started through it.
	Loader []string
	// Env has the variables that are set on the way.
	Env map[string]string
	// Scripts are those on the way. Exact says that they do nothing but set variables and start the program. If they do
	// more, the Target is a good guess.
	Scripts []string
	Exact   bool
}

// Launched reports whether anything stands between the command and the program.
func (t Target) Launched() bool { return len(t.Scripts) > 0 || len(t.Loader) > 0 }

// Follow returns what a command runs when it is started in dir with the variables env. It fails if that is a script
// which it cannot read through, such as one in Python.
func Follow(command []string, env map[string]string, dir string) (Target, bool) {
	t := Target{Env: map[string]string{}, Exact: true}
	for range maxDepth {
		all := map[string]string{}
		maps.Copy(all, env)
		maps.Copy(all, t.Env)
		if len(command) == 0 {
			break
		}
		if loader, rest := SplitLoader(command); len(rest) > 0 {
			t.Loader, command = loader, rest
		}
		name, args := filepath.Base(command[0]), command[1:]
		program := find(command[0], all["PATH"], dir)
		text := readScript(program)
		switch {
		case program == "":
			return Target{}, false
		case name == "env":
			for ; len(args) > 0 && strings.Contains(args[0], "="); args = args[1:] {
				variable, value, _ := strings.Cut(args[0], "=")
				t.Env[variable] = value
			}
			command = args
			continue
		case isShell(name) && len(args) > 0 && !strings.HasPrefix(args[0], "-"):
			program, args = within(dir, args[0]), args[1:]
			text = readScript(program)
		case text == "":
			t.Command = append([]string{program}, args...)
			return t, true
		}
		s, ok := interpret(text, program, args, all, dir)
		if !ok {
			break
		}
		maps.Copy(t.Env, s.exported())
		command, t.Scripts, t.Exact = s.command, append(t.Scripts, program), t.Exact && s.exact
	}
	return Target{}, false
}

// SplitLoader divides a command that begins with the dynamic loader into that, with its options, and what it is asked
// to run. Builds that bring their own C library are started in this way. For any other command both are nil.
func SplitLoader(words []string) (loader, command []string) {
	if len(words) == 0 {
		return nil, nil
	}
	name := filepath.Base(words[0])
	if versioned, _ := filepath.Match("ld-*.so*", name); !versioned && name != "ld.so" {
		return nil, nil
	}
	for i := 1; i < len(words); i++ {
		switch words[i] {
		case "--library-path", "--preload", "--audit", "--argv0", "--inhibit-rpath", "--glibc-hwcaps-prepend", "--glibc-hwcaps-mask":
			i++ // these take a value
		default:
			if !strings.HasPrefix(words[i], "--") {
				return slices.Clip(words[:i]), words[i:]
			}
		}
	}
	return nil, nil
}

func isShell(name string) bool { return name == "sh" || name == "bash" || name == "dash" }

func within(dir, name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	dir, _ = filepath.Abs(dir)
	return filepath.Join(dir, name)
}

// find looks a command up as a shell does, and returns its full path or "".
func find(word, searchPath, dir string) string {
	folders := filepath.SplitList(searchPath)
	if strings.Contains(word, "/") {
		folders = []string{""}
	}
	for _, folder := range folders {
		path := within(dir, filepath.Join(folder, word))
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return path
		}
	}
	return ""
}

// readScript returns the text of a file that begins with #!, or else "".
func readScript(path string) string {
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	var magic [2]byte
	if _, err := io.ReadFull(f, magic[:]); err != nil || string(magic[:]) != "#!" {
		return ""
	}
	rest, _ := io.ReadAll(io.LimitReader(f, 1<<20))
	return "#!" + string(rest)
}
