package resolve

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/sys/launcher"
)

// code identifies the real program of a launch whose command names only a wrapper script or a stub, which would be the
// same for every build. It is zero for any other command.
type code struct {
	word     string // of the command
	files    []file
	settings string // the arguments and variables that a launcher adds
}

func codeOf(l *launch.Launch) code {
	command := l.Command
	if i := slices.Index(command, l.About.Program); i > 0 {
		command = command[i : i+1] // drayman's own worker starts it
	}
	env := map[string]string{}
	for _, entry := range os.Environ() {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	target, ok := launcher.Follow(command, overlay(env, l.Env), l.Dir)
	if !ok {
		return code{}
	}
	paths := target.Code()
	if !target.Launched() && slices.Equal(paths, target.Command[:1]) {
		return code{}
	}
	if !target.Exact {
		paths = slices.Concat(paths, target.Scripts)
	}
	c := code{word: command[0]}
	for _, path := range paths {
		if f, err := statFile(path, ""); err == nil { // the load will say what is missing
			c.files = append(c.files, f)
		}
	}
	// The command's own words are already in the fingerprint, and search paths do not belong there.
	if !slices.Equal(target.Command[1:], command[1:]) {
		c.settings = fmt.Sprintf("%q", maskArgs(target.Command[1:], command[1:]))
	}
	maps.DeleteFunc(target.Env, func(name, _ string) bool { return name == "LD_LIBRARY_PATH" || name == "PATH" })
	if len(target.Env) > 0 {
		c.settings += fmt.Sprintf("%q", target.Env)
	}
	return c
}

// maskArgs joins the words, with "$@" in place of the first run of the given ones.
func maskArgs(words, given []string) string {
	return strings.Replace(strings.Join(words, "\x00"), strings.Join(given, "\x00"), "$@", 1)
}

// identify replaces what the two maps of launch.Launch.Fingerprint have for the program.
func (c code) identify(byPlace, byContent map[string]string, known *Digests) {
	if len(c.files) == 0 {
		return
	}
	var sums []string
	for _, f := range c.files {
		byPlace[c.word] += fmt.Sprintf(" %s %d %d", f.path, f.size, f.mtimeNs)
		sums = append(sums, known.known(f))
	}
	slices.Sort(sums)
	byContent[c.word] = strings.Join(sums, " ") + c.settings
	if sums[0] == "" {
		delete(byContent, c.word)
	}
}

// identifyingFiles returns all the files whose digests the last plan's fingerprint needs.
func (r *Resolver) identifyingFiles() []file {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Concat(r.files, r.code.files)
}
