package library

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"drayman/internal/model/convert"
	"drayman/internal/model/download"
	"drayman/internal/model/hub"
)

// This file deletes. It only ever deletes single files that a pull is known to have made, and then folders that are
// empty. It never goes through a symbolic link below the data folder.

// ErrLinked means that the files lie behind a symbolic link.
var ErrLinked = errors.New("is a symbolic link, and drayman deletes nothing behind one")

var idPattern = regexp.MustCompile(`^[0-9a-f]{16}$`)

// Leftover is a folder of files that no source is pinned to.
type Leftover struct {
	Dir  string
	Size int64
	// Repository is empty for a conversion of a local folder.
	Repository string
	Unfinished bool // it is a download that was interrupted

	files []string
}

// Remove deletes a source's manifests, and its files unless another source is pinned to them too. Removing a
// repository's last source also deletes its leftovers. Files for which needed is true are kept. For a local source,
// only a conversion is deleted. Remove calls forgotten before it deletes any weights, and for a hub source while it
// holds the lock that keeps pulls out.
func (l *Library) Remove(source string, needed func(path string) bool, forgotten func()) (freed int64, err error) {
	src, err := hub.Parse(source)
	if err != nil || src.Local() {
		forgotten()
		m, _, _ := l.Lookup(source) // a source that is gone leaves its conversion to Leftovers
		if !m.Converted || CheckNoLink(filepath.Dir(l.root), filepath.Dir(m.Path)) != nil {
			return 0, nil
		}
		files := slices.DeleteFunc(m.paths(), needed)
		if len(files) == len(m.Files) {
			files = append(files, filepath.Join(filepath.Dir(m.Path), conversionFile))
		}
		return l.unlink(files)
	}
	dir := l.storeOf(src, asModel).dir
	if err := CheckNoLink(filepath.Dir(l.root), dir); err != nil {
		return 0, err
	}
	unlock, err := l.lockRepository(dir)
	if err != nil {
		return 0, err
	}
	defer unlock()
	stored, err := l.storedIn(dir)
	if err != nil {
		return 0, err
	}
	var manifests, files, shared []string
	for _, s := range stored {
		if s.Source == src.String() {
			manifests, files = append(manifests, s.manifest), append(files, s.paths()...)
		} else {
			shared = append(shared, s.paths()...)
		}
	}
	if len(shared) == 0 {
		for _, left := range l.leftoversIn(dir) {
			if !slices.ContainsFunc(left.files, needed) { // whoever names the first shard needs the others too
				files = append(files, left.files...)
			}
		}
	}
	if _, err := l.unlink(manifests); err != nil {
		return 0, err
	}
	forgotten()
	freed, err = l.unlink(slices.DeleteFunc(files, func(path string) bool {
		return !strings.HasPrefix(path, dir+"/") || slices.Contains(shared, path) || needed(path)
	}))
	if rest := children(dir); err == nil && !slices.ContainsFunc(rest, func(path string) bool { return !isListing(path) }) {
		_, err = l.unlink(rest)
	}
	return freed, err
}

func (m Model) paths() []string {
	return each(m.Files, func(f File) string { return f.Path })
}

func isListing(path string) bool {
	return strings.HasPrefix(filepath.Base(path), "listing-") && filepath.Ext(path) == ".json"
}

// Leftovers returns the old revisions and unfinished downloads, and every conversion of a local folder. It leaves
// out a folder if one of its files is needed, or if a pull is at work on its repository.
func (l *Library) Leftovers(needed func(path string) bool) []Leftover {
	var all []Leftover
	for _, dir := range l.repositories() {
		found := l.leftoversIn(dir)
		if len(found) == 0 {
			continue
		}
		if unlock, err := l.lockRepository(dir); err == nil {
			unlock()
			all = append(all, found...)
		}
	}
	for _, dir := range children(filepath.Join(l.root, "local")) {
		made, _ := read[conversionRecord](filepath.Join(dir, conversionFile)) // without it, the files are left alone
		left := l.leftover(dir, func(name string) bool { return name == conversionFile || slices.Contains(made.Files, name) })
		if len(left.files) > 0 && !left.Unfinished {
			all = append(all, left)
		}
	}
	return slices.DeleteFunc(all, func(left Leftover) bool { return slices.ContainsFunc(left.files, needed) })
}

// RemoveLeftover deletes one of Leftovers, unless a pull has taken it into use since.
func (l *Library) RemoveLeftover(left Leftover) error {
	if left.Repository != "" {
		repository := filepath.Dir(left.Dir)
		unlock, err := l.lockRepository(repository)
		if err != nil {
			return err
		}
		defer unlock()
		if !slices.ContainsFunc(l.leftoversIn(repository), func(still Leftover) bool { return still.Dir == left.Dir }) {
			return errors.New("it has just been taken into use")
		}
	}
	_, err := l.unlink(left.files)
	return err
}

// repositoryAt returns the hub and ORG/REPO of a repository's folder.
func (l *Library) repositoryAt(dir string) (hubName, repo string) {
	hubName, repo, _ = strings.Cut(strings.TrimPrefix(dir, l.root+"/"), "/")
	return hubName, repo
}

// lockRepository fails at once if a pull holds the lock.
func (l *Library) lockRepository(dir string) (func(), error) {
	hubName, repo := l.repositoryAt(dir)
	return download.TryLock(l.lockPath(repo, hubName))
}

func (l *Library) leftoversIn(dir string) []Leftover {
	stored, err := l.storedIn(dir)
	if err != nil {
		return nil // a manifest that cannot be read may pin any of the files
	}
	folders := slices.DeleteFunc(children(dir), func(folder string) bool {
		return !idPattern.MatchString(filepath.Base(folder)) || slices.ContainsFunc(stored, func(s Stored) bool {
			return slices.ContainsFunc(s.Files, func(f File) bool { return strings.HasPrefix(f.Path, folder+"/") })
		})
	})
	if len(folders) == 0 {
		return nil
	}
	hubName, repo := l.repositoryAt(dir)
	made := map[string]bool{}
	for _, file := range filter(children(dir), isListing) {
		known, _ := read[listing](file) // without it, its files are left alone
		for _, name := range possibleFiles(repo, known.Snapshot) {
			made[filepath.Join(dir, name)] = true
		}
	}
	var all []Leftover
	for _, folder := range folders {
		// An interrupted pull has written no listing yet, so its finished shards are known only by their names.
		interrupted := slices.ContainsFunc(children(folder), isPartial)
		left := l.leftover(folder, func(name string) bool {
			shard := hub.IsGGUF(name) && shardPattern.MatchString(strings.TrimSuffix(name, path.Ext(name)))
			return made[filepath.Join(folder, name)] || shard && interrupted || strings.HasPrefix(name, "source/")
		})
		if len(left.files) > 0 {
			left.Repository = hubName + ":" + repo
			all = append(all, left)
		}
	}
	return all
}

// possibleFiles returns every file that some pull of a revision would make. The paths start at the repository's folder.
func possibleFiles(repo string, snap hub.Snapshot) []string {
	var names []string
	add := func(files []hub.File, r role) {
		folder := contentID(snap.Commit, files)
		for _, f := range files {
			names = append(names, storedName(folder, f, r))
		}
	}
	for _, g := range group(snap.Files) {
		add(g.shards, asModel)
	}
	// A choice that fails has no files.
	for _, single := range Singles(snap.Files) {
		pick, _ := chooseSingle(snap.Files, single.Path)
		add(pick.files, asModel)
	}
	whole, _ := chooseFolder(snap.Files, "")
	add(whole.files, asFolder)
	inputs, _ := toConvert(snap.Files, "")
	content := contentID(snap.Commit, inputs.files)
	for version := 1; version <= convert.Version; version++ {
		for _, numberType := range convert.Types {
			o := outputOfVersion(content, convert.Options{Type: numberType, Name: path.Base(repo)}, version)
			names = slices.Concat(names, o.names(convert.Vision), o.names(convert.Whisper)) // a text model is named like a vision model
		}
	}
	return names
}

func isPartial(name string) bool {
	return strings.HasSuffix(name, ".part") || strings.HasSuffix(name, ".part.json")
}

// leftover gathers the files in an ID folder that are unfinished or of a known name.
func (l *Library) leftover(dir string, known func(name string) bool) Leftover {
	left := Leftover{Dir: dir}
	if !idPattern.MatchString(filepath.Base(dir)) || CheckNoLink(filepath.Dir(l.root), dir) != nil {
		return left
	}
	// What cannot be read is left alone.
	_ = filepath.WalkDir(dir, func(file string, e fs.DirEntry, err error) error {
		name := strings.TrimPrefix(file, dir+"/")
		unfinished := isPartial(name)
		if err == nil && !e.IsDir() && (unfinished || known(name)) {
			left.files, left.Size = append(left.files, file), left.Size+ownSize(file)
			left.Unfinished = left.Unfinished || unfinished || strings.HasPrefix(name, "source/")
		}
		return nil
	})
	return left
}

// ownSize is the room that deleting a file would free. A link into the Hugging Face cache, hard or soft, frees none.
func ownSize(path string) int64 {
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() {
		return 0
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Nlink > 1 {
		return 0
	}
	return info.Size()
}

// unlink deletes files, and the folders that this leaves empty. It skips a file that lies behind a link.
func (l *Library) unlink(files []string) (freed int64, err error) {
	for _, file := range files {
		if CheckNoLink(filepath.Dir(l.root), filepath.Dir(file)) != nil {
			continue
		}
		size := ownSize(file)
		if err := os.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return freed, err
		}
		freed += size
		for dir := filepath.Dir(file); dir != l.root && syscall.Rmdir(dir) == nil; {
			dir = filepath.Dir(dir)
		}
	}
	return freed, nil
}

// CheckNoLink returns an error unless dir is below top, with no symbolic link on the way there.
func CheckNoLink(top, dir string) error {
	if !strings.HasPrefix(dir, strings.TrimSuffix(top, "/")+"/") {
		return fmt.Errorf("%s is outside %s", dir, top)
	}
	for ; dir != top; dir = filepath.Dir(dir) {
		if info, err := os.Lstat(dir); err == nil && info.Mode()&fs.ModeSymlink != 0 {
			return fmt.Errorf("%s %w", dir, ErrLinked)
		}
	}
	return nil
}
