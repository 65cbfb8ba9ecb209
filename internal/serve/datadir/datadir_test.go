package datadir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"drayman/internal/config"
	"drayman/internal/core/models"
	"drayman/internal/core/reason"
	"drayman/internal/engine/kit"
	"drayman/internal/model/download"
	"drayman/internal/model/gguf/gguftest"
	"drayman/internal/model/hub/hubtest"
	"drayman/internal/model/library"
)

// folder is a data folder with a hub, and at most one other server.
type folder struct {
	*testing.T
	*Service
	cfg     *config.Config
	hub     *hubtest.Hub
	weights string
	planned int
	other   []Claim
	silent  bool // the other server does not answer
}

func newFolder(t *testing.T) *folder {
	t.Setenv("PATH", "")
	weights, err := os.ReadFile(gguftest.Chat(t))
	f := &folder{T: t, hub: hubtest.New(t), weights: string(weights)}
	f.must(err)
	t.Chdir(t.TempDir())
	f.configure("")
	f.Service = &Service{
		Config: func() *config.Config { return f.cfg }, Paths: true,
		Serving: func() bool { return false },
		Dial:    func(string) Server { return f },
		Jobs:    func(context.Context, string) (map[string]int, error) { return nil, nil },
		Plan: func(_ context.Context, _ *config.Config, names []string) (map[string]models.Estimate, error) {
			estimates := map[string]models.Estimate{}
			for _, name := range names {
				estimates[name] = models.Estimate{Fit: models.OnCPU}
				f.planned++
			}
			return estimates, nil
		},
	}
	return f
}

func (f *folder) Sync(context.Context) ([]Claim, error) {
	if f.silent {
		return nil, errors.New("refused")
	}
	return slices.Clone(f.other), nil
}

func (f *folder) startOther() {
	other := *f.cfg
	other.StateDir += "-other"
	leave, err := Join(f.Context(), &other)
	f.must(err)
	f.Cleanup(leave)
}

func (f *folder) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *folder) configure(text string) {
	cfg, err := config.Parse("drayman.yaml", []byte("data_dir: data\nstate_dir: state\n"+text))
	f.must(err)
	f.cfg = cfg
}

func (f *folder) write(path, text string) {
	f.must(os.MkdirAll(filepath.Dir(path), 0o700))
	f.must(os.WriteFile(path, []byte(text), 0o700))
}

// publish commits a model whose weights differ for each revision.
func (f *folder) publish(repo string, revision int) string {
	return f.hub.Commit(repo, hubtest.Files{"m-Q8_0.gguf": f.weights + strings.Repeat("\x00", revision)})
}

func (f *folder) pull(source string) models.Model {
	f.Helper()
	m, err := f.Pull(f.Context(), models.PullRequest{Model: source, Update: true}, nil)
	f.must(err)
	return m
}

func (f *folder) remove(name string) models.Removed {
	f.Helper()
	removed, err := f.Remove(f.Context(), name)
	f.must(err)
	return removed
}

func (f *folder) refuses(name, why string) {
	f.Helper()
	_, err := f.Remove(f.Context(), name)
	if err == nil || reason.Of(err, "").Code != reason.Conflict || !strings.Contains(err.Error(), why) {
		f.Errorf("removing %s: got %v, want a conflict with %q", name, err, why)
	}
}

func (f *folder) same(want, got any) {
	f.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		f.Errorf("-want +got:\n%s", diff)
	}
}

func (f *folder) names() (names []string) {
	all, err := f.List(f.Context())
	f.must(err)
	for _, m := range all {
		names = append(names, strings.Join(append([]string{m.Name}, m.Aliases...), "+"))
	}
	return names
}

func (f *folder) unusedPaths() (paths []string) {
	all, err := f.Unused(f.Context())
	f.must(err)
	for _, u := range all {
		paths = append(paths, u.Path)
	}
	slices.Sort(paths)
	return paths
}

func (f *folder) pruneAll() {
	all, err := f.Unused(f.Context())
	f.must(err)
	_, err = f.Prune(f.Context(), all)
	f.must(err)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func TestPullsWithoutStoredNamesAreNamedAndKeepTheirNames(t *testing.T) {
	f := newFolder(t)
	for i, repo := range []string{"b/Same-GGUF", "a/Same", "a/Other"} {
		f.publish(repo, 0)
		_, err := library.New(f.cfg.DataDir, nil).Get(t.Context(), "hf:"+repo)
		f.must(err)
		manifests, _ := filepath.Glob("data/models/hf/" + repo + "/model-*.json")
		f.must(os.Chtimes(manifests[0], time.Time{}, time.Unix(int64(1000+i), 0)))
	}
	f.same([]string{"other", "same", "same-2"}, f.names())
	f.publish("b/Same-GGUF", 1)
	f.same("hf:b/Same-GGUF", f.pull("same").Source)
	f.remove("same")
	f.same([]string{"other", "same-2"}, f.names())
}

func TestAListPlansOnlyWhatHasChanged(t *testing.T) {
	f := newFolder(t)
	for _, repo := range []string{"o/a", "o/b"} {
		f.publish(repo, 0)
		f.pull("hf:" + repo)
	}
	f.names()
	f.same(2, f.planned)
	f.publish("o/a", 1)
	f.pull("a")
	f.names()
	f.same(3, f.planned)
	f.configure("memory: 1GiB")
	f.names()
	f.same(5, f.planned)
}

func TestConcurrentPullsGetNamesOfTheirOwn(t *testing.T) {
	f := newFolder(t)
	got := make([]string, 6)
	var pulls sync.WaitGroup
	for i := range got {
		f.publish(fmt.Sprintf("o%d/m", i), 0)
		pulls.Go(func() {
			got[i], _, _ = f.Fetch(t.Context(), models.PullRequest{Model: fmt.Sprintf("hf:o%d/m", i)}, nil)
		})
	}
	pulls.Wait()
	for i, name := range got {
		m, err := f.Show(t.Context(), name)
		f.must(err)
		f.same(fmt.Sprintf("hf:o%d/m", i), m.Source)
	}
}

func TestCopies(t *testing.T) {
	f := newFolder(t)
	f.publish("o/a", 0)
	file := f.pull("hf:o/a").Files[0]
	f.configure("models: {own: {url: 'http://127.0.0.1:1', variants: {cold: {overrides: {temperature: 0}}}}}")
	for _, c := range [][2]string{{"A:latest", "b:latest"}, {"cold", "frozen"}, {"a", "c"}, {"own", "c"}} {
		_, err := f.Copy(t.Context(), c[0], c[1])
		f.must(err)
	}
	f.same([]string{"a+b", "own+cold+c+frozen"}, f.names())
	served, err := WithPulled(f.cfg)
	f.must(err)
	own := served.Models["own"]
	f.same("temperature", served.ParamsFor(&own, "Frozen").Overrides[0].Key)
	for _, to := range []string{"own", "COLD", "", "../x", "/x", "a b", "hf:o/b", "x@batch", "*"} {
		if _, err := f.Copy(t.Context(), "a", to); err == nil {
			t.Errorf("a copy was named %q", to)
		}
	}
	f.refuses("cold", "drayman.yaml")
	f.remove("frozen")
	f.remove("a")
	f.same([]string{"b", "own+cold+c"}, f.names())
	f.same(true, exists(file))
	f.same(int64(len(f.weights)), f.remove("b").Freed)
}

func TestRemoveTakesOnlyWhatWasDownloaded(t *testing.T) {
	f := newFolder(t)
	for _, repo := range []string{"o/notes", "o/cached", "o/moved", "o/forged", "o/folder"} {
		f.publish(repo, 0)
	}
	elsewhere := t.TempDir()
	moveAndLink := func(path string) string {
		to := filepath.Join(elsewhere, filepath.Base(path))
		f.must(errors.Join(os.Rename(path, to), os.Symlink(to, path)))
		return to
	}

	file := f.pull("hf:o/notes").Files[0]
	mine := filepath.Join(filepath.Dir(file), "my-tuned.gguf")
	f.write(mine, "mine")
	f.remove("notes")
	f.pruneAll()
	f.same([]bool{false, true}, []bool{exists(file), exists(mine)})

	file = f.pull("hf:o/cached").Files[0]
	target := moveAndLink(file)
	f.same(int64(0), f.remove("cached").Freed)
	f.same([]bool{false, true}, []bool{exists(file), exists(target)})

	file = f.pull("hf:o/folder").Files[0]
	moveAndLink(filepath.Dir(file))
	f.remove("folder")
	f.pruneAll()
	f.same(true, exists(file))

	file = f.pull("hf:o/moved").Files[0]
	moveAndLink(filepath.Dir(filepath.Dir(file)))
	f.refuses("moved", "symbolic link")
	f.same(true, exists(file))

	f.pull("hf:o/forged")
	manifests, _ := filepath.Glob("data/models/hf/o/forged/model-*.json")
	f.write("data/precious", "mine")
	f.write(manifests[0], `{"version":1,"source":"hf:o/forged","files":[{"path":"../../../../precious","size":4}]}`)
	f.remove("forged")
	f.same(true, exists("data/precious"))
}

func TestRemoveSparesWhatIsNeeded(t *testing.T) {
	f := newFolder(t)
	f.publish("o/a", 0)
	file := f.pull("hf:o/a").Files[0]
	f.must(os.Symlink(file, "link.gguf"))
	for _, model := range []string{
		"{source: 'hf.co/o/a'}", "{source: " + file + "}", "{source: ./link.gguf}", "{cmd: 'run --port ${PORT} --model=" + file + "'}",
		"{source: 'hf:o/b', args: [-md, " + file + "]}", "{cmd: [sh, -c, 'run ${PORT} -m " + file + "; true']}",
	} {
		f.configure("models: {user: " + model + "}")
		f.refuses("a", `"user"`)
	}
	f.configure("")

	f.pull("./link.gguf")
	f.refuses("a", `"link"`)
	f.remove("link")

	f.startOther()
	f.other = []Claim{{Model: "a", Sources: []string{"hf:o/a"}, Requests: 2}}
	f.refuses("a", "2 requests")
	f.silent = true
	f.refuses("a", "does not say")
	f.silent, f.other = false, []Claim{{Model: "a", Sources: []string{"hf:o/a"}, Loaded: []string{file}}}
	f.same(true, exists(file))
	f.remove("a")
	f.same([]bool{false, true}, []bool{exists(file), exists("link.gguf")})
}

func TestPruneKeepsPinnedAndNeededRevisions(t *testing.T) {
	f := newFolder(t)
	var dirs, commits []string
	for revision := range 5 {
		commits = append(commits, f.publish("o/a", revision))
		dirs = append(dirs, filepath.Dir(f.pull("hf:o/a").Files[0]))
	}
	f.pull("hf:o/a@" + commits[0])
	f.startOther()
	f.other = []Claim{{Model: "a", Loaded: []string{dirs[1] + "/m-Q8_0.gguf"}}}
	f.configure("models: {user: {source: " + dirs[2] + "}}")
	unfinished := filepath.Join(f.cfg.DataDir, "models/hf/o/b/0123456789abcdef")
	f.write(unfinished+"/b.gguf.part", "GG")
	f.same([]string{dirs[3], unfinished}, f.unusedPaths())

	// What comes into use while the user thinks about the question is kept.
	agreed, err := f.Unused(t.Context())
	f.must(err)
	f.pull("hf:o/a@" + commits[3])
	removed, err := f.Prune(t.Context(), agreed)
	f.must(err)
	f.same(1, len(removed))
	f.same(false, exists(filepath.Dir(unfinished)))

	f.other = nil
	f.pruneAll()
	var left []bool
	for _, dir := range dirs {
		left = append(left, exists(dir))
	}
	f.same([]bool{true, false, true, true, true}, left)
}

func TestPruneKeepsTheCurrentAndThePreviousEngine(t *testing.T) {
	f := newFolder(t)
	home := kit.HomeOf(f.cfg.DataDir, "llama.cpp")
	build := func(name string) string { return home.Join("builds", name) }
	for i, name := range []string{"previous", "current", "named", "loaded", "linked", "old"} {
		f.write(build(name)+"/bin/llama-server", "#!/bin/sh\n")
		f.must(kit.WriteJSON(build(name)+"/drayman.json", kit.Record{Format: 1, Program: "bin/llama-server", Installed: time.Unix(int64(i), 0)}))
	}
	f.write(home.Join("chosen.json"), `{"format":1,"folder":"current","previous":"previous"}`)
	f.write(build("mine")+"/llama-server", "built by hand")
	f.write(home.Join("downloads/x.tar.gz"), "x")
	f.write("outside/kept", "mine")
	outside, _ := filepath.Abs("outside")
	f.must(errors.Join(os.Symlink(outside, build("old")+"/out"), os.Rename(build("linked"), "outside/linked"), os.Symlink(outside+"/linked", build("linked"))))
	f.startOther()
	f.other = []Claim{{Model: "a", Loaded: []string{build("loaded") + "/bin/llama-server"}}}
	f.configure("models: {a: {source: 'hf:o/a', engine_path: " + build("named") + "}}")

	unlock, err := download.TryLock(home.LockFile())
	f.must(err)
	f.same([]string(nil), f.unusedPaths())
	unlock()
	f.same([]string{build("old"), home.Join("downloads")}, f.unusedPaths())
	f.pruneAll()
	builds, _ := filepath.Glob(build("*"))
	f.same(6, len(builds))
	f.same([]bool{false, true, true}, []bool{exists(build("old")), exists("outside/kept"), exists("outside/linked/drayman.json")})
}

func TestAPullThatCannotBeServedChangesNothing(t *testing.T) {
	f := newFolder(t)
	f.publish("o/a", 0)
	good := f.pull("hf:o/a").Files
	for _, repo := range []string{"o/a", "o/new"} {
		f.hub.Commit(repo, hubtest.Files{"m-Q8_0.gguf": "GGUF, but no model"})
		_, err := f.Pull(t.Context(), models.PullRequest{Model: "hf:" + repo, Update: true}, nil)
		if err == nil || reason.Of(err, "").Code != reason.BadRequest || !strings.Contains(err.Error(), "cannot be served") {
			t.Errorf("pulling %s: got %v", repo, err)
		}
	}
	f.same([]string{"a"}, f.names())
	m, err := f.Show(t.Context(), "a")
	f.must(err)
	f.same(good, m.Files)
	onDisk, _ := filepath.Glob(f.cfg.DataDir + "/models/hf/*/*/*/*.gguf")
	f.same(good, onDisk)
}

func TestRemoveSparesAnOldRevisionThatWasPulledByItsPath(t *testing.T) {
	f := newFolder(t)
	f.publish("o/a", 0)
	old := f.pull("hf:o/a").Files[0]
	f.publish("o/a", 1)
	f.pull("a")
	f.pull(old)
	f.remove("a")
	f.same(true, exists(old))
}

func TestRemoveSparesEveryShardOfAnOldRevisionInUse(t *testing.T) {
	f := newFolder(t)
	shards, _ := filepath.Glob(filepath.Dir(gguftest.File(t, gguftest.Spec{Shards: 2})) + "/*.gguf")
	var revisions [][]string
	for _, padding := range []string{"", "\x00"} {
		files := hubtest.Files{}
		for _, shard := range shards {
			weights, err := os.ReadFile(shard)
			f.must(err)
			files[filepath.Base(shard)] = string(weights) + padding
		}
		f.hub.Commit("o/a", files)
		revisions = append(revisions, f.pull("hf:o/a").Files)
	}
	old, current := revisions[0], revisions[1]
	f.configure("models: {user: {cmd: 'run ${PORT} -m " + old[0] + "'}}")
	f.remove("a")
	f.same([]bool{true, true, false}, []bool{exists(old[0]), exists(old[1]), exists(current[0])})
}

func TestWhatTheUserMadeBesideAnOldRevisionStays(t *testing.T) {
	f := newFolder(t)
	f.publish("o/llama", 0)
	old := f.pull("hf:o/llama").Files[0]
	mine := []string{filepath.Dir(old) + "/llama-tuned-Q8_0.gguf", filepath.Dir(old) + "/split-00001-of-00002.gguf"}
	for _, path := range mine {
		f.write(path, "mine")
	}
	f.publish("o/llama", 1)
	f.pull("llama")
	f.remove("llama")
	f.pruneAll()
	f.same([]bool{false, true, true}, []bool{exists(old), exists(mine[0]), exists(mine[1])})
}
