package local

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"drayman/internal/model/download"
	"drayman/internal/text/size"
)

// keptMark is a file in the folder of a model that passed. A folder without it
// is an interrupted pull.
const keptMark = "passed"

var (
	errOverBudget = errors.New("the disk budget is too small")
	// folderName matches the folders that campaigns make. Nothing else is ever
	// removed.
	folderName = regexp.MustCompile(`^model-[0-9a-f]{16}$`)
)

// modelCache is the folder for the models that campaigns pull. Each model has
// its own library there, apart from the user's, so removing one cannot touch
// what the user has pulled. A lock admits one validation at a time for each
// data folder.
type modelCache struct {
	root, own string
	budget    int64 // zero is no limit
	named     func() ([]string, error)
	unlock    func()
}

// modelFolder is one model's folder in the cache.
type modelFolder struct {
	path  string
	bytes int64
	kept  time.Time // zero for an interrupted pull
}

func (t *Target) lockCache(ctx context.Context, source string) (*modelCache, error) {
	root, err := filepath.Abs(filepath.Join(t.DataDir, "campaigns"))
	if err != nil {
		return nil, err
	}
	own := filepath.Join(root, fmt.Sprintf("model-%.8x", sha256.Sum256([]byte(source))))
	c := &modelCache{root: root, own: own, budget: t.Settings.Local.Disk, named: t.Named}
	c.unlock, err = download.Lock(ctx, filepath.Join(root, "lock"), "a campaign", t.Progress)
	return c, err
}

func (c *modelCache) holds(path string) bool {
	_, err := os.Stat(path)
	return err == nil && strings.HasPrefix(path, c.own)
}

// folders returns the other models' folders in eviction order: interrupted
// pulls first, and then the oldest.
func (c *modelCache) folders() (folders []modelFolder, err error) {
	entries, err := os.ReadDir(c.root)
	for _, e := range entries {
		l := modelFolder{path: filepath.Join(c.root, e.Name())}
		if !e.IsDir() || !folderName.MatchString(e.Name()) || l.path == c.own {
			continue
		}
		if mark, err := os.Stat(filepath.Join(l.path, keptMark)); err == nil {
			l.kept = mark.ModTime()
		}
		// Files that cannot be read are not counted.
		_ = filepath.WalkDir(l.path, func(path string, _ fs.DirEntry, _ error) error {
			if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
				l.bytes += info.Size()
			}
			return nil
		})
		folders = append(folders, l)
	}
	slices.SortFunc(folders, func(a, b modelFolder) int { return a.kept.Compare(b.kept) })
	return folders, err
}

// makeRoom removes interrupted pulls, and then kept models until need more
// bytes fit in the budget. If they cannot be made to fit, it removes nothing.
func (c *modelCache) makeRoom(need int64) error {
	folders, err := c.folders()
	if err != nil {
		return err
	}
	used, err := c.uses()
	if err != nil {
		return err
	}
	budget, total, fixed := cmp.Or(c.budget, 1<<62), need, int64(0)
	for _, l := range folders {
		total += l.bytes
		if used(l.path) {
			fixed += l.bytes
		}
	}
	if need > 0 && need+fixed > budget {
		return fmt.Errorf("%w: the model needs %s and those in use take %s, of %s; raise `disk`", errOverBudget, size.Format(need), size.Format(fixed), size.Format(budget))
	}
	for _, l := range folders {
		if !used(l.path) && (l.kept.IsZero() || total > budget) {
			if err := os.RemoveAll(l.path); err != nil {
				return err
			}
			total -= l.bytes
		}
	}
	return nil
}

// leave removes the model's own folder, unless it is to be kept or is in use.
func (c *modelCache) leave(keep bool) error {
	if _, err := os.Stat(c.own); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if keep {
		return os.WriteFile(filepath.Join(c.own, keptMark), nil, 0o644)
	}
	used, err := c.uses()
	if err != nil || used(c.own) {
		return err
	}
	return os.RemoveAll(c.own)
}

// uses returns a function that reports whether a folder is in use: the
// configuration names a file in it, perhaps through a link, or a running
// program has one on its command line.
func (c *modelCache) uses() (func(folder string) bool, error) {
	var mentions []string
	if c.named != nil {
		paths, err := c.named()
		if err != nil {
			return nil, fmt.Errorf("cannot tell which models are served: %w", err)
		}
		for _, path := range paths {
			target, _ := filepath.EvalSymlinks(path)
			mentions = append(mentions, path, target)
		}
	}
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline") // Linux only
	for _, path := range commands {
		words, _ := os.ReadFile(path) // it may have ended
		mentions = append(mentions, string(words))
	}
	all, parent := strings.Join(mentions, "\n"), filepath.Base(c.root)
	return func(folder string) bool { return strings.Contains(all, filepath.Join(parent, filepath.Base(folder))) }, nil
}
