package library

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"drayman/internal/model/convert"
	"drayman/internal/model/hub"
	"drayman/internal/text/suggest"
)

// local uses a source on this machine where it lies. Only a conversion is stored.
func (l *Library) local(ctx context.Context, src hub.Source, r role, e effort) (m Model, err error) {
	src.Path, err = filepath.Abs(src.Path)
	if err != nil {
		return Model{}, err
	}
	info, err := os.Stat(src.Path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Model{}, fmt.Errorf("%s: %w%s", src.Path, fs.ErrNotExist, missingHint(src.Path))
	case err != nil:
		return Model{}, err
	case r == asFolder:
		return localFolder(src, info.IsDir())
	case info.IsDir():
		m, err = l.localDir(ctx, src, r, e)
	case !info.Mode().IsRegular():
		return Model{}, fmt.Errorf("%s is neither a file nor a folder", src.Path)
	case isSafetensors(src.Path):
		return Model{}, fmt.Errorf("%s is only a part of a model; name its folder, %s", src.Path, filepath.Dir(src.Path))
	default:
		m, err = localFile(src, info.Size(), r)
	}
	if err == nil && e == newest {
		err = checkMagic(m.Files)
	}
	if err != nil {
		return Model{}, err
	}
	return m, nil
}

// missingHint says what may have been meant by a path that does not exist. The configuration makes
// a path of ORG/REPO, so a forgotten or mistyped hf: ends up here.
func missingHint(path string) string {
	dir, name := filepath.Dir(path), filepath.Base(path)
	if _, err := os.Stat(dir); err == nil {
		return cmp.Or(suggest.Hint(name, paths(list(dir, 0))), "; check the path")
	}
	org := filepath.Base(dir)
	src, err := hub.Parse("hf:" + org[strings.LastIndexByte(org, ':')+1:] + "/" + name)
	if err != nil || hub.IsGGUF(src.Repo) {
		return "; check the path"
	}
	return fmt.Sprintf("; check the path, or for the repository on Hugging Face, write %s", src)
}

func localFile(src hub.Source, size int64, r role) (Model, error) {
	dir, name := filepath.Split(src.Path)
	files := list(dir, 0)
	pick := choice{files: []hub.File{{Path: name, Size: size}}}
	all := group(files)
	if i := slices.IndexFunc(all, func(g gguf) bool { return g.has(name) }); i >= 0 {
		if err := all[i].complete(); err != nil {
			return Model{}, fmt.Errorf("%s: %w", src, err)
		}
		pick.files = all[i].shards
		if r == asModel {
			pick.projector = projectorFor(all[i], all, false)
		}
	}
	return inPlace(src, dir, pick), nil
}

func (l *Library) localDir(ctx context.Context, src hub.Source, r role, e effort) (Model, error) {
	pick, err := choose(list(src.Path, 1), src, r)
	if err != nil {
		return Model{}, unfitError{fmt.Errorf("%s: %w", src, err)}
	}
	if !pick.convert {
		return inPlace(src, src.Path, pick), nil
	}
	o := outputOf(stamp(src.Path, pick.files), convert.Options{Type: strings.ToUpper(src.Select), Name: filepath.Base(src.Path), Progress: l.progress})
	root := filepath.Join(l.root, "local")
	kind, err := checkConfig(src, src.Path)
	if err != nil {
		return Model{}, err
	}
	if m := converted(src, root, o.names(kind)); m.Path != "" || e == lookOnly {
		return m, nil
	}
	unlock, err := l.lock(ctx, src.Path, "local")
	if err != nil {
		return Model{}, err
	}
	defer unlock()
	if m := converted(src, root, o.names(kind)); m.Path != "" {
		return m, nil
	}
	names, err := l.convertAll(ctx, src, src.Path, root, o)
	if err != nil {
		return Model{}, err
	}
	made := conversionRecord{Version: formatVersion, Files: each(names, filepath.Base)}
	return converted(src, root, names), write(filepath.Join(root, o.folder, conversionFile), made)
}

// conversionFile lies beside the conversion of a local folder, and holds a conversionRecord.
const conversionFile = "conversion.json"

// conversionRecord names the files that a conversion has made, so that a user's files beside them are never deleted.
type conversionRecord struct {
	Version int      `json:"version"`
	Files   []string `json:"files"`
}

func inPlace(src hub.Source, dir string, pick choice) Model {
	m := Model{Source: src.String(), Path: filepath.Join(dir, pick.files[0].Path)}
	for _, f := range slices.Concat(pick.files, pick.projector) {
		m.Files = append(m.Files, File{Path: filepath.Join(dir, f.Path), Size: f.Size})
	}
	if pick.projector != nil {
		m.Projector = filepath.Join(dir, pick.projector[0].Path)
	}
	return m
}

// converted returns the zero Model unless the model's file and any projector are there.
func converted(src hub.Source, root string, names []string) (m Model) {
	for i, name := range names {
		path := filepath.Join(root, name)
		info, err := os.Stat(path)
		if err != nil {
			return Model{}
		} else if i == 0 {
			m = Model{Source: src.String(), Path: path, Converted: true}
		} else {
			m.Projector = path
		}
		m.Files = append(m.Files, File{Path: path, Size: info.Size()})
	}
	return m
}

// stamp changes when one of the files does, without reading them.
func stamp(dir string, files []hub.File) string {
	parts := []string{dir}
	for _, f := range files {
		if info, err := os.Stat(filepath.Join(dir, f.Path)); err == nil {
			parts = append(parts, f.Path, fmt.Sprint(info.Size(), info.ModTime().UnixNano()))
		}
	}
	return id(parts...)
}

// list returns the files of dir and of depth levels below it, through links, without hidden ones.
func list(dir string, depth int) []hub.File {
	entries, _ := os.ReadDir(dir) // a file can be readable in a folder that is not
	var files []hub.File
	for _, e := range entries {
		info, err := os.Stat(filepath.Join(dir, e.Name()))
		switch {
		case err != nil, strings.HasPrefix(e.Name(), "."):
		case info.Mode().IsRegular():
			files = append(files, hub.File{Path: e.Name(), Size: info.Size()})
		case info.IsDir() && depth > 0:
			for _, f := range list(filepath.Join(dir, e.Name()), depth-1) {
				files = append(files, hub.File{Path: e.Name() + "/" + f.Path, Size: f.Size})
			}
		}
	}
	return files
}

// checkMagic checks that local files are model files. Without it, a pull of a local source would accept any file.
func checkMagic(files []File) error {
	for _, file := range files {
		f, err := os.Open(file.Path)
		if err != nil {
			return err
		}
		head, err := io.ReadAll(io.LimitReader(f, 4))
		f.Close()
		if err != nil {
			return err
		}
		voice := strings.HasSuffix(file.Path, ".onnx") || strings.HasSuffix(file.Path, settingsOf(".onnx")) // which its engine judges
		if string(head) != "GGUF" && string(head) != convert.WhisperMagic && !voice {
			return fmt.Errorf("%s is not a GGUF file; if it should be, download it again (in a git clone: git lfs pull)", file.Path)
		}
	}
	return nil
}
