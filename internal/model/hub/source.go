package hub

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"drayman/internal/text/suggest"
)

// Name is a hub, as a source spells it.
type Name string

// The hubs.
const (
	HuggingFace Name = "hf"
	ModelScope  Name = "modelscope"
)

const (
	maxSource = 4096
	forms     = "write hf:ORG/REPO[@REVISION][:QUANT], modelscope:ORG/REPO[@REVISION][:QUANT] or a local path"
)

// Source says where a model comes from: a repository on a hub, or else Path.
type Source struct {
	Hub      Name
	Repo     string // ORG/REPO
	Revision string // empty for the default branch
	Select   string // a quantisation tag, a file's path in the repository, or empty
	Path     string
}

// Local reports whether the source is on this machine.
func (s Source) Local() bool { return s.Hub == "" }

// String returns the source's canonical spelling.
func (s Source) String() string {
	text := s.Path
	if !s.Local() {
		text = string(s.Hub) + ":" + s.Repo
	}
	if s.Revision != "" {
		text += "@" + s.Revision
	}
	if s.Select != "" {
		text += ":" + s.Select
	}
	return text
}

func (n Name) defaultBranch() string {
	if n == ModelScope {
		return "master"
	}
	return "main"
}

// Parse reads hf:ORG/REPO[@REVISION][:QUANT or :FILE.gguf], the same with modelscope:, the address
// of a repository or file as a browser shows it, or a local path, which need not exist yet.
// It looks at the disk only to tell a path from a mistyped source.
func Parse(s string) (Source, error) {
	s = strings.TrimSpace(s)
	switch {
	case s == "":
		return Source{}, errors.New("the source is empty; " + forms)
	case len(s) > maxSource:
		return Source{}, fmt.Errorf("the source is longer than %d bytes; %s", maxSource, forms)
	}
	src, err := parse(s)
	if err == nil && !src.Local() {
		err = src.normalise()
	}
	if err != nil {
		return Source{}, fmt.Errorf("source %q: %w", withoutSecrets(s), err)
	}
	return src, nil
}

// withoutSecrets drops the password and the query that a pasted address may carry.
func withoutSecrets(s string) string {
	if u, err := url.Parse(s); err == nil && u.Host != "" {
		return u.Scheme + "://" + u.Host + u.Path
	}
	return s
}

func parse(s string) (Source, error) {
	scheme, rest, _ := strings.Cut(s, ":")
	host, _, _ := strings.Cut(s, "/")
	scheme = strings.ToLower(scheme)
	switch {
	case !strings.ContainsAny(s, ":/"):
		return parseLocal(s)
	case scheme == string(HuggingFace), scheme == string(ModelScope):
		return parseRepo(Name(scheme), strings.TrimPrefix(rest, "//")), nil
	case scheme == "http", scheme == "https":
		return parseURL(s)
	case hubAt(host) != "" && !exists(s):
		return parseURL("https://" + s)
	}
	return parseLocal(s)
}

func parseRepo(hub Name, s string) Source {
	src := Source{Hub: hub}
	s, src.Select, _ = strings.Cut(s, ":")
	s, src.Revision, _ = strings.Cut(s, "@")
	src.Repo = strings.TrimSuffix(s, "/")
	if parts := strings.SplitN(src.Repo, "/", 3); len(parts) == 3 && src.Select == "" && IsWeights(parts[2]) {
		src.Repo, src.Select = parts[0]+"/"+parts[1], parts[2]
	}
	return src
}

func hubAt(host string) Name {
	switch strings.TrimPrefix(strings.ToLower(host), "www.") {
	case "huggingface.co", "hf.co":
		return HuggingFace
	case "modelscope.cn":
		return ModelScope
	}
	return ""
}

func parseURL(s string) (Source, error) {
	u, err := url.Parse(s)
	if err != nil {
		return Source{}, errors.New("this is not a valid address; " + forms)
	}
	hub, path := hubAt(u.Host), strings.Trim(u.EscapedPath(), "/")
	if strings.TrimPrefix(strings.ToLower(u.Host), "www.") == "modelscope.ai" {
		return Source{}, errors.New("this site has repositories of its own; set MODELSCOPE_ENDPOINT=https://www.modelscope.ai and write modelscope:ORG/REPO")
	}
	if hub == "" {
		return Source{}, errors.New("models come from Hugging Face, ModelScope or a local path: " +
			"download the file and name its path, or for a mirror set HF_ENDPOINT and write hf:ORG/REPO")
	}
	if hub == ModelScope {
		path = strings.TrimPrefix(path, "models/")
	}
	parts := strings.Split(path, "/")
	for i := range parts {
		parts[i], _ = url.PathUnescape(parts[i]) // url.Parse has checked the escapes
	}
	if hub == ModelScope && len(parts) > 4 && parts[2] == "file" && parts[3] == "view" {
		parts = slices.Replace(parts, 2, 4, "blob")
	}
	switch {
	case parts[0] == "datasets" || parts[0] == "spaces" || parts[0] == "collections":
		return Source{}, errors.New("this is not the page of a model")
	case len(parts) < 4 || !slices.Contains([]string{"tree", "blob", "resolve"}, parts[2]):
		if len(parts) == 3 && (parts[2] == "files" || parts[2] == "summary") {
			parts = parts[:2]
		}
		src := parseRepo(hub, strings.Join(parts, "/"))
		if file := u.Query().Get("show_file_info"); IsGGUF(file) {
			src.Select = file
		}
		return src, nil
	}
	src := Source{Hub: hub, Repo: parts[0] + "/" + parts[1], Revision: parts[3], Select: strings.Join(parts[4:], "/")}
	if parts[2] != "tree" && !IsWeights(src.Select) {
		return Source{}, fmt.Errorf("this is not a GGUF file; to take the repository's model, write %s:%s", hub, src.Repo)
	}
	return src, nil
}

func parseLocal(s string) (Source, error) {
	if s == "~" || strings.HasPrefix(s, "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return Source{}, err
		}
		s = filepath.Join(home, s[1:])
	}
	if exists(s) {
		return Source{Path: s}, nil
	}
	if i := strings.LastIndexByte(s, ':'); i > 0 {
		if info, err := os.Stat(s[:i]); err == nil && info.IsDir() {
			return Source{Path: s[:i], Select: s[i+1:]}, nil
		}
	}
	if scheme, _, ok := strings.Cut(s, ":"); ok && isName(scheme) {
		hint := suggest.Hint(scheme, []string{string(HuggingFace), string(ModelScope)})
		return Source{}, fmt.Errorf("there is no such file, and no hub called %q%s; %s", scheme, hint, forms)
	}
	if repo := parseRepo(HuggingFace, s).Repo; isRepo(repo) && !IsGGUF(repo) && !exists(filepath.Dir(repo)) {
		return Source{}, fmt.Errorf("there is no such file; for the repository on Hugging Face, write hf:%s", s)
	}
	return Source{Path: s}, nil
}

func (s *Source) normalise() error {
	switch {
	case !isRepo(s.Repo):
		return fmt.Errorf("%q is not a repository's name; %s", s.Repo, forms)
	case s.Revision != "" && !safePath(s.Revision):
		return fmt.Errorf("%q is not a branch, tag or commit", s.Revision)
	case s.Select != "" && !safePath(s.Select):
		return fmt.Errorf("%q is neither a quantisation tag nor a file of the repository", s.Select)
	}
	if s.Revision == s.Hub.defaultBranch() {
		s.Revision = ""
	}
	if !IsWeights(s.Select) {
		s.Select = strings.ToUpper(s.Select)
	}
	if s.Select == "LATEST" {
		s.Select = ""
	}
	return nil
}

// IsGGUF reports whether a file's name ends in .gguf.
func IsGGUF(name string) bool { return strings.EqualFold(filepath.Ext(name), ".gguf") }

// IsWeights reports whether a file is named as one that an engine reads: a GGUF, a Piper voice or whisper.cpp's ggml.
func IsWeights(name string) bool {
	name = strings.ToLower(filepath.Base(name))
	return IsGGUF(name) || strings.HasSuffix(name, ".onnx") || strings.HasPrefix(name, "ggml") && strings.HasSuffix(name, ".bin")
}

func isRepo(s string) bool {
	org, repo, _ := strings.Cut(s, "/")
	return isName(org) && isName(repo)
}

func isName(s string) bool {
	return s != "" && len(s) <= 128 && s[0] != '.' && !strings.ContainsFunc(s, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("-_.", r)
	})
}

// safePath reports whether p stays inside any folder or address that it is appended to.
func safePath(p string) bool {
	return p != "." && filepath.IsLocal(p) && filepath.Clean(p) == p &&
		!strings.ContainsFunc(p, func(r rune) bool { return r == '\\' || unicode.IsControl(r) })
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
