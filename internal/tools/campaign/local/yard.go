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

// keptMark is the file that tells a model that passed from a pull that was interrupted.
const keptMark = "passed"

var (
	errOverBudget = errors.New("the disk budget is too small")
	// lotName matches the folders that campaigns make. Nothing else is ever removed.
	lotName = regexp.MustCompile(`^model-[0-9a-f]{16}$`)
)

// yard is the folder of the models that campaigns pull: a library for each, apart from the user's, so that removing
// one cannot touch what the user has pulled. One validation at a time has it, among all that share the data folder.
type yard struct {
	root, own string
	budget    int64 // zero is no limit
	named     func() ([]string, error)
	unlock    func()
}

// lot is one model's folder.
type lot struct {
	path  string
	bytes int64
	kept  time.Time // zero for an interrupted pull
}

func (t *Target) enterYard(ctx context.Context, source string) (*yard, error) {
	root, err := filepath.Abs(filepath.Join(t.DataDir, "campaigns"))
	if err != nil {
		return nil, err
	}
	own := filepath.Join(root, fmt.Sprintf("model-%.8x", sha256.Sum256([]byte(source))))
	y := &yard{root: root, own: own, budget: t.Settings.Local.Disk, named: t.Named}
	y.unlock, err = download.Lock(ctx, filepath.Join(root, "lock"), "a campaign", t.Progress)
	return y, err
}

func (y *yard) holds(path string) bool {
	_, err := os.Stat(path)
	return err == nil && strings.HasPrefix(path, y.own)
}

// lots returns the other models' folders in the order in which they go: interrupted pulls, and then the oldest.
func (y *yard) lots() (lots []lot, err error) {
	entries, err := os.ReadDir(y.root)
	for _, e := range entries {
		l := lot{path: filepath.Join(y.root, e.Name())}
		if !e.IsDir() || !lotName.MatchString(e.Name()) || l.path == y.own {
			continue
		}
		if mark, err := os.Stat(filepath.Join(l.path, keptMark)); err == nil {
			l.kept = mark.ModTime()
		}
		// What cannot be read cannot be counted.
		_ = filepath.WalkDir(l.path, func(path string, _ fs.DirEntry, _ error) error {
			if info, err := os.Lstat(path); err == nil && info.Mode().IsRegular() {
				l.bytes += info.Size()
			}
			return nil
		})
		lots = append(lots, l)
	}
	slices.SortFunc(lots, func(a, b lot) int { return a.kept.Compare(b.kept) })
	return lots, err
}

// makeRoom removes interrupted pulls, and as many kept models as must go for need more bytes to fit the budget.
// If that cannot be enough, it removes nothing.
func (y *yard) makeRoom(need int64) error {
	lots, err := y.lots()
	if err != nil {
		return err
	}
	used, err := y.uses()
	if err != nil {
		return err
	}
	budget, total, fixed := cmp.Or(y.budget, 1<<62), need, int64(0)
	for _, l := range lots {
		total += l.bytes
		if used(l.path) {
			fixed += l.bytes
		}
	}
	if need > 0 && need+fixed > budget {
		return fmt.Errorf("%w: the model needs %s and those in use take %s, of %s; raise `disk`", errOverBudget, size.Format(need), size.Format(fixed), size.Format(budget))
	}
	for _, l := range lots {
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
func (y *yard) leave(keep bool) error {
	if _, err := os.Stat(y.own); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if keep {
		return os.WriteFile(filepath.Join(y.own, keptMark), nil, 0o644)
	}
	used, err := y.uses()
	if err != nil || used(y.own) {
		return err
	}
	return os.RemoveAll(y.own)
}

// uses returns a test of whether the user has taken to serving from a folder: the configuration names a file in it,
// perhaps through a link, or a running program was started with one.
func (y *yard) uses() (func(folder string) bool, error) {
	var mentions []string
	if y.named != nil {
		paths, err := y.named()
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
	all, parent := strings.Join(mentions, "\n"), filepath.Base(y.root)
	return func(folder string) bool { return strings.Contains(all, filepath.Join(parent, filepath.Base(folder))) }, nil
}
