package pyserver

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Build is an installed server. What it can do is read from its files, since running it takes many seconds.
type Build struct {
	Program string
	CPU     bool   // it was built to run without a GPU
	source  string // the folder of its Python package, if that was found
}

// BuildAt looks for the package of a program in the usual places of a venv, a conda prefix or the system.
func (s *Server) BuildAt(program string) Build {
	b := Build{Program: program}
	if target, err := filepath.EvalSymlinks(program); err == nil {
		program = target
	}
	prefix := os.DirFS(filepath.Dir(filepath.Dir(program)))
	records, _ := fs.Glob(prefix, "lib/python3*/*-packages/"+s.Name+"*.dist-info") // the pattern is valid
	for _, record := range records {
		name, version, _ := strings.Cut(filepath.Base(record), "-")
		if name == s.Name || strings.HasPrefix(name, s.Name+"_cpu") {
			b.CPU = b.CPU || name != s.Name || strings.Contains(version, "+cpu")
			b.source = filepath.Join(filepath.Dir(filepath.Dir(program)), filepath.Dir(record), s.Name)
		}
	}
	return b
}

// Mentions reports whether a file of the package has a word, such as the name of a flag that older versions lack.
func (b Build) Mentions(file, word string) bool {
	if b.source == "" {
		return false
	}
	text, _ := os.ReadFile(filepath.Join(b.source, file))
	return bytes.Contains(text, []byte(word))
}

// ToolsOf returns the environment in which a program finds the tools beside it. The servers compile kernels with those.
func ToolsOf(program string) map[string]string {
	return map[string]string{"PATH": filepath.Dir(program) + ":${env.PATH}"}
}
