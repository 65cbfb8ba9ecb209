// Package agent prepares the command that starts a coding agent against drayman.
//
// The agent gets drayman's address, one model for all of its roles, and that model's context size. It gets none of the
// user's cloud credentials. This package writes only below the folder that it is given, and never writes the API key
// to a file or a command line.
package agent

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"drayman/internal/text/suggest"
)

// Agent is a coding agent that drayman can start.
type Agent struct {
	// Name is also the name of its program.
	Name  string
	Title string
	// CallsTools is false for an agent that works from the text of replies alone.
	CallsTools bool
	// install is the command that installs it.
	install string
	// minContext holds its own instructions, a task and a reply. goodContext also leaves room to work.
	minContext, goodContext int
	configure               func(*setup) error
}

var agents = []Agent{
	{"claude", "Claude Code", true, "npm install -g @anthropic-ai/claude-code", 16384, claudeGoodContext, configureClaude},
	{"codex", "Codex CLI", true, "npm install -g @openai/codex", 16384, 32768, configureCodex},
	{"opencode", "opencode", true, "npm install -g opencode-ai", 12288, 32768, configureOpencode},
	{"aider", "aider", false, "uv tool install --python 3.12 aider-chat", 2048, 8192, configureAider},
}

// Names lists the agents.
func Names() []string {
	var names []string
	for _, a := range agents {
		names = append(names, a.Name)
	}
	return names
}

// Named returns the agent of that name.
func Named(name string) (Agent, error) {
	i := slices.Index(Names(), strings.ToLower(name))
	if i < 0 {
		return Agent{}, fmt.Errorf("there is no agent %q%s; the agents are %s", name, suggest.Hint(name, Names()), strings.Join(Names(), ", "))
	}
	return agents[i], nil
}

// Program returns the path of the agent's program, or an error that says how to install it.
func (a Agent) Program() (string, error) {
	path, err := exec.LookPath(a.Name)
	if err != nil {
		return "", fmt.Errorf("there is no program %q on PATH; install %s with: %s", a.Name, a.Title, a.install)
	}
	return path, nil
}

// CheckContext refuses a model's context that the agent cannot start in, and warns of one that is tight or unknown.
func (a Agent) CheckContext(model string, tokens int) (warning string, err error) {
	advice := fmt.Sprintf("choose a model with a context of %d or more, or, if this one was trained for more, raise its `context` or the memory budget in drayman.yaml", a.goodContext)
	switch {
	case tokens == 0:
		return fmt.Sprintf("the context size of %s is unknown, so %s cannot tell when it is nearly full; set the model's `context` in drayman.yaml", model, a.Title), nil
	case tokens < a.minContext:
		return "", fmt.Errorf("the context of %s is too small: it has %d tokens, and %s needs at least %d for its own instructions and a reply; %s",
			model, tokens, a.Title, a.minContext, advice)
	case tokens < a.goodContext:
		return fmt.Sprintf("%s has a context of only %d tokens, which %s will soon fill; %s", model, tokens, a.Title, advice), nil
	}
	return "", nil
}

// Options says what an agent is started against, and with what.
type Options struct {
	// URL is the server's address, without /v1.
	URL string
	// Key is empty for a server without keys.
	Key string
	// Authority is the path of the certificate of a private TLS authority, if the server has one.
	Authority string
	// Model is the name for requests, with its class.
	Model string
	// Context is the model's context in tokens, or zero if that is unknown.
	Context int

	// Dir is the agent's own folder. It is kept between runs, and several runs may use it at once.
	Dir string
	// Args are the user's arguments for the agent.
	Args []string
	// Environ is the user's environment, and Keep names the variables in it to pass on even if they are credentials.
	Environ, Keep []string
}

// Command is what the agent's program is started with.
type Command struct {
	Args, Env []string
	// Withheld names the user's credentials that are not in Env.
	Withheld []string
}

// Prepare writes the agent's files into its folder, and returns its command.
func (a Agent) Prepare(o Options) (Command, error) {
	o.Key = cmp.Or(o.Key, placeholderKey)
	s := &setup{Options: o, user: parseEnviron(o.Environ)}
	var withheld []string
	s.env, withheld = s.user.withoutCredentials(append([]string{keyVar}, o.Keep...))
	s.env[keyVar] = o.Key
	s.env.bypassProxy(o.URL)

	err := os.MkdirAll(o.Dir, 0o700)
	if err == nil {
		err = a.configure(s)
	}
	if err != nil {
		return Command{}, fmt.Errorf("set up %s: %w", a.Title, err)
	}
	return Command{Args: slices.Concat(s.args, o.Args), Env: s.env.list(), Withheld: withheld}, nil
}
