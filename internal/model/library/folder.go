package library

import (
	"context"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"drayman/internal/model/hub"
)

// LookupFolder is Lookup for an engine that reads a transformers repository as it is. The model's Path is the folder.
func (l *Library) LookupFolder(source string) (Model, bool, error) {
	m, err := l.find(context.Background(), source, asFolder, lookOnly)
	return m, m.Path != "", err
}

// GetFolder is Get for such an engine.
func (l *Library) GetFolder(ctx context.Context, source string) (Model, error) {
	return l.find(ctx, source, asFolder, ifMissing)
}

// PullFolder is Pull for such an engine.
func (l *Library) PullFolder(ctx context.Context, source string) (Model, error) {
	return l.find(ctx, source, asFolder, newest)
}

// folderFile matches what an engine may read: files at the top, and in the numbered folders of a sentence-transformers
// model. That leaves out copies of the weights in other formats, and pickles, which can run code.
var folderFile = regexp.MustCompile(`^(\d+_\w+/)?[^/]+\.(safetensors|json|jinja|txt|model|tiktoken|py)$`)

// chooseFolder picks the files of a transformers repository. config.json comes first.
func chooseFolder(files []hub.File, tag string) (choice, error) {
	files = filter(files, func(f hub.File) bool { return folderFile.MatchString(f.Path) })
	weights := filter(paths(files), isSafetensors)
	config := slices.IndexFunc(files, func(f hub.File) bool { return f.Path == configFile })
	switch {
	case len(weights) == 0:
		return choice{}, errors.New("there is no safetensors file here, which this engine needs; name the model's original repository, or for a GGUF remove `engine`")
	case config < 0:
		return choice{}, errors.New("there is no config.json beside the safetensors; name a whole model, in the layout of transformers")
	case tag != "":
		return choice{}, fmt.Errorf("this engine takes the repository as it is; remove :%s, or name a quantised repository", tag)
	}
	// Mistral's repositories have the weights twice: once more in their own layout.
	mistrals := func(name string) bool {
		return strings.HasPrefix(path.Base(name), "consolidated") || name == "params.json"
	}
	twice := slices.ContainsFunc(weights, func(name string) bool { return !mistrals(name) })
	rest := filter(files, func(f hub.File) bool { return f.Path != configFile && (!twice || !mistrals(f.Path)) })
	return choice{files: slices.Insert(rest, 0, files[config])}, nil
}

// localFolder uses a transformers repository where it lies.
func localFolder(src hub.Source, isDir bool) (Model, error) {
	if !isDir {
		return Model{}, fmt.Errorf("%s is a file, and this engine needs a folder with config.json and safetensors; name that, or for a GGUF remove `engine`", src.Path)
	}
	pick, err := chooseFolder(list(src.Path, 1), src.Select)
	if err != nil {
		return Model{}, unfitError{fmt.Errorf("%s: %w", src, err)}
	}
	m := inPlace(src, src.Path, pick)
	m.Path = src.Path
	return m, nil
}
