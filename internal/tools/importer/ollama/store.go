package ollama

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"drayman/internal/core/modelfile"
	"drayman/internal/text/size"
	"drayman/internal/text/textfile"
)

const (
	// maxText bounds a manifest and a layer of text. A manifest with a layer for each tensor is the largest.
	maxText = 4 << 20
	// maxTags is far beyond any real store.
	maxTags = 10000
)

// manifestFolders each hold HOST/NAMESPACE/MODEL/TAG. The newer one is last, and wins.
var manifestFolders = [...]string{"manifests", "manifests-v2"}

// Places returns where to look for a store: the folder that the user or OLLAMA_MODELS names, or else
// where Ollama's installers put theirs.
func Places(named string) []string {
	named = cmp.Or(named, strings.Trim(os.Getenv("OLLAMA_MODELS"), ` "'`))
	if named != "" {
		return []string{named, filepath.Join(named, "models"), filepath.Join(named, ".ollama", "models")}
	}
	places := []string{"/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models", "/var/lib/ollama/models", "/var/lib/ollama", "/var/snap/ollama/common/models"}
	if home, err := os.UserHomeDir(); err == nil {
		places = slices.Insert(places, 0, filepath.Join(home, ".ollama", "models"))
	}
	return places
}

// store is Ollama's folder of models. It is only ever read.
type store struct {
	dir       string
	manifests map[string]string // paths, by the model's name
	unread    []error           // of folders in it
}

// open returns the first of the places that has models.
func open(places []string) (*store, error) {
	var denied error
	for _, place := range places {
		dir, err := filepath.Abs(place)
		if err != nil {
			return nil, err
		}
		s := &store{dir: dir, manifests: map[string]string{}}
		for _, folder := range manifestFolders {
			s.walk(filepath.Join(dir, folder), nil)
		}
		switch {
		case len(s.manifests) > maxTags:
			return nil, fmt.Errorf("%s has more than %d models, the most that can be imported; check that it is Ollama's folder", dir, maxTags)
		case len(s.manifests) > 0:
			return s, nil
		case denied == nil && len(s.unread) > 0:
			denied = s.unread[0]
		}
	}
	if denied != nil {
		return nil, explain(denied)
	}
	return nil, fmt.Errorf("there are no Ollama models in %s; name the folder that holds Ollama's manifests and blobs", strings.Join(places, ", "))
}

func explain(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; Ollama's service keeps its models as the user ollama, so add whoever runs drayman to that group "+
			"(`sudo usermod -aG ollama USER`) and log in again", err)
	}
	return err
}

func (s *store) walk(path string, parts []string) {
	if len(parts) == 4 {
		s.manifests[modelfile.Short(strings.Join(parts[:3], "/")+":"+parts[3])] = path
		return
	}
	entries, err := os.ReadDir(path)
	if errors.Is(err, fs.ErrPermission) {
		s.unread = append(s.unread, err)
	}
	for _, e := range entries {
		if name := e.Name(); !strings.HasPrefix(name, ".") && len(s.manifests) <= maxTags {
			s.walk(filepath.Join(path, name), append(slices.Clip(parts), strings.ReplaceAll(name, "%3A", ":")))
		}
	}
}

// names returns the sorted tags, with each model's latest before its others.
func (s *store) names() []string {
	return slices.SortedFunc(maps.Keys(s.manifests), func(a, b string) int {
		return strings.Compare(modelfile.WithoutDefaultTag(a), modelfile.WithoutDefaultTag(b))
	})
}

type layer struct {
	MediaType string
	Digest    string
}

type manifest struct {
	Config layer
	Layers []layer
	// A list has one manifest, or its digest, for each of Ollama's runners.
	Manifests []manifest
	Runner    string
	Digest    string
}

// manifest returns a model's manifest. From a list of manifests it picks the
// one that suits llama.cpp best.
func (s *store) manifest(name string) (m manifest, err error) {
	path := s.manifests[name]
	text, err := readText(path)
	if err == nil {
		err = textfile.DecodeJSON(path, textfile.Plain(text), &m)
	}
	if err != nil || len(m.Manifests) == 0 {
		return m, err
	}
	err = errors.New("it has no GGUF weights, which are what llama.cpp runs; use a GGUF edition")
	for _, runner := range [...]string{"llamacpp", "ggml"} {
		for _, child := range m.Manifests {
			if child.Runner != runner {
				continue
			}
			if len(child.Layers) > 0 {
				return child, nil
			}
			err = s.decode(child.Digest, &child)
			if err == nil {
				return child, nil
			}
		}
	}
	return m, err
}

// blob returns the path of a blob. It validates the digest, so the path cannot
// leave the store's folder of blobs.
func (s *store) blob(digest string) (string, error) {
	sum := digest[min(len("sha256:"), len(digest)):]
	raw, err := hex.DecodeString(sum)
	if err != nil || len(raw) != sha256.Size || (digest != "sha256:"+sum && digest != "sha256-"+sum) {
		return "", fmt.Errorf("its manifest has %.80q for a digest; %s", digest, again)
	}
	path := filepath.Join(s.dir, "blobs", "sha256-"+strings.ToLower(sum))
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("%s is missing; %s", path, again)
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", fmt.Errorf("%s is not a plain file; %s", path, again)
	}
	return path, nil
}

// text reads a small blob, and verifies its digest because it is copied into
// the configuration.
func (s *store) text(digest string) ([]byte, error) {
	path, err := s.blob(digest)
	if err != nil {
		return nil, err
	}
	text, err := readText(path)
	if err == nil && !strings.HasSuffix(path, fmt.Sprintf("%x", sha256.Sum256(text))) {
		return nil, fmt.Errorf("%s does not match its digest; %s", path, again)
	}
	return text, err
}

func (s *store) decode(digest string, into any) error {
	text, err := s.text(digest)
	if err != nil {
		return err
	}
	return textfile.DecodeJSON(digest, text, into)
}

func readText(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // opening a pipe would block
		return nil, fmt.Errorf("%s is not a plain file", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxText+1))
	if len(text) > maxText {
		return nil, fmt.Errorf("%s is larger than %s, the most that is read", path, size.Format(maxText))
	}
	return text, err
}
