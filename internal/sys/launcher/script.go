package launcher

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

var errUnknown = errors.New("only running it could tell")

// script is a shell script as far as it has been read.
type script struct {
	dir       string
	inherited map[string]string
	vars      map[string]expand.Variable // its parameters, and what it has set

	command []string // the last that it runs
	exact   bool
}

// interpret follows a script's assignments to its last command. It passes over other statements.
func interpret(text, path string, args []string, env map[string]string, dir string) (*script, bool) {
	shebang, _, _ := strings.Cut(text, "\n")
	if !slices.ContainsFunc(strings.Fields(shebang), func(word string) bool { return isShell(filepath.Base(word)) }) {
		return nil, false
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(text), path)
	if err != nil || len(file.Stmts) == 0 {
		return nil, false
	}
	s := &script{dir: dir, inherited: env, exact: true, vars: map[string]expand.Variable{
		"@": {Set: true, Kind: expand.Indexed, List: append([]string{}, args...)}, "BASH_SOURCE": {Set: true, Kind: expand.Indexed, List: []string{path}},
	}}
	for i, value := range append([]string{path}, args...) {
		s.vars[strconv.Itoa(i)] = expand.Variable{Set: true, Kind: expand.String, Str: value}
	}
	last := len(file.Stmts) - 1
	for _, statement := range file.Stmts[:last] {
		if s.prepare(statement) != nil {
			s.exact = false
		}
	}
	return s, s.finish(file.Stmts[last]) == nil
}

// prepare carries out a statement that only sets variables or the shell's options.
func (s *script) prepare(statement *syntax.Stmt) error {
	switch c := statement.Cmd.(type) {
	case *syntax.DeclClause:
		return s.assign(c.Args, c.Variant.Value == "export")
	case *syntax.CallExpr:
		if len(c.Args) == 0 {
			return s.assign(c.Assigns, false)
		}
		if len(c.Args) > 1 && c.Args[0].Lit() == "set" && strings.HasPrefix(c.Args[1].Lit(), "-") && c.Args[1].Lit() != "--" &&
			!strings.Contains(c.Args[1].Lit(), "a") { // which would export every variable
			return nil
		}
	}
	return errUnknown
}

func (s *script) finish(statement *syntax.Stmt) (err error) {
	call, ok := statement.Cmd.(*syntax.CallExpr)
	if !ok || statement.Background {
		return errUnknown
	}
	s.command, err = expand.Fields(s.config(), call.Args...)
	if err != nil {
		return err
	}
	if len(s.command) > 0 && s.command[0] == "exec" {
		s.command = s.command[1:]
	}
	if len(s.command) > 2 && s.command[0] == "-a" { // exec's, with a name for the process
		s.command = s.command[2:]
	}
	return s.assign(call.Assigns, true)
}

func (s *script) assign(assignments []*syntax.Assign, export bool) error {
	for _, a := range assignments {
		if a.Name == nil || a.Array != nil || a.Index != nil || a.Append {
			return errUnknown
		}
		v := s.Get(a.Name.Value)
		if !a.Naked {
			value, err := expand.Literal(s.config(), a.Value)
			if err != nil {
				return err
			}
			v.Set, v.Kind, v.Str = true, expand.String, value
		}
		v.Exported = v.Exported || export
		s.vars[a.Name.Value] = v
	}
	return nil
}

// exported returns the variables that the script sets for its command.
func (s *script) exported() map[string]string {
	env := map[string]string{}
	for name, v := range s.vars {
		if v.Exported && v.Set {
			env[name] = v.Str
		}
	}
	return env
}

func (s *script) config() *expand.Config {
	return &expand.Config{Env: s, CmdSubst: func(w io.Writer, c *syntax.CmdSubst) error {
		if len(c.Stmts) != 1 {
			return errUnknown
		}
		out, err := s.output(c.Stmts[0])
		fmt.Fprint(w, out)
		return err
	}}
}

// output knows the commands with which scripts find their own folder.
func (s *script) output(statement *syntax.Stmt) (string, error) {
	if both, ok := statement.Cmd.(*syntax.BinaryCmd); ok && both.Op == syntax.AndStmt {
		first, second := s.words(both.X), s.words(both.Y)
		if len(first) == 2 && first[0] == "cd" && slices.Equal(second, []string{"pwd"}) {
			return filepath.Clean(within(s.dir, first[1])), nil
		}
	}
	switch words := s.words(statement); {
	case len(words) == 2 && words[0] == "dirname":
		return filepath.Dir(words[1]), nil
	case len(words) == 2 && words[0] == "realpath", len(words) == 3 && words[0] == "readlink" && words[1] == "-f":
		return filepath.EvalSymlinks(within(s.dir, words[len(words)-1]))
	}
	return "", errUnknown
}

// words returns those of a simple command, without a "--", or nil.
func (s *script) words(statement *syntax.Stmt) []string {
	call, ok := statement.Cmd.(*syntax.CallExpr)
	if !ok {
		return nil
	}
	words, _ := expand.Fields(s.config(), call.Args...)
	return slices.DeleteFunc(words, func(word string) bool { return word == "--" })
}

// Get and Each make a script an expand.Environ.
func (s *script) Get(name string) expand.Variable {
	if v, ok := s.vars[name]; ok {
		return v
	}
	if value, ok := s.inherited[name]; ok {
		return expand.Variable{Set: true, Exported: true, Kind: expand.String, Str: value}
	}
	return expand.Variable{}
}

// Each lists nothing: only ${!PREFIX*} would need it.
func (s *script) Each(func(string, expand.Variable) bool) {}
