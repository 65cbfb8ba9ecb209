package debian

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"drayman/internal/engine/kit"
	"drayman/internal/text/progress"
)

// unwanted are dependencies that only other programs of the same packages use, and Mesa's driver for EGL, which
// would bring all of LLVM. apt is told that they are installed.
var unwanted = []string{"debconf", "wget", "libsdl2-2.0-0", "libegl-mesa0"}

// Archive is a distribution's signed list of packages.
type Archive struct {
	distribution
	work     string // apt's lists and downloads
	progress progress.Reporter
}

// Name is such as "Debian testing".
func (a *Archive) Name() string { return a.name + " " + a.suite }

// Open fetches the package list from the system's mirror into the folder work. An interrupted download resumes from
// what that folder holds. The caller must keep other processes out of the folder, and remove it afterwards.
func Open(ctx context.Context, work string, reporter progress.Reporter) (*Archive, error) {
	text, _ := os.ReadFile("/etc/os-release") // a system without one is neither
	d, codename, err := identify(osRelease(string(text)))
	if err != nil {
		return nil, err
	}
	mirrors, err := systemMirrors(ctx, codename)
	if err != nil {
		return nil, err
	}
	a := &Archive{distribution: d, work: work, progress: reporter}
	var first error
	for _, mirror := range mirrors[:min(len(mirrors), 2)] {
		err := a.update(ctx, mirror)
		if err == nil {
			return a, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, fmt.Errorf("the system's mirror gave no signed list of %s: %w", a.Name(), first)
}

func (a *Archive) update(ctx context.Context, mirror string) (err error) {
	for _, dir := range []string{"none", "lists/partial", "archives/partial"} {
		if err := os.MkdirAll(filepath.Join(a.work, dir), 0o755); err != nil {
			return err
		}
	}
	var status strings.Builder
	for _, name := range unwanted {
		fmt.Fprintf(&status, "Package: %s\nStatus: install ok installed\nArchitecture: all\nVersion: 999\n\n", name)
	}
	for name, content := range map[string]string{
		"sources.list": fmt.Sprintf("deb [arch=%s target=Packages signed-by=%s] %s %s %s\n", runtime.GOARCH, a.keyring, mirror, a.suite, a.components),
		"status":       status.String(),
		"apt.conf":     "#clear APT::Update;\n", // the system's hooks would refresh its own caches
	} {
		// The mirror's address may hold a password.
		if err := os.WriteFile(filepath.Join(a.work, name), []byte(content), 0o600); err != nil {
			return err
		}
	}
	task := a.progress.Start("Fetching the package list of "+a.Name(), 0, 0)
	defer func() { task.End(err) }()
	return runTied(a.apt(ctx, "update", "-o", "APT::Update::Error-Mode=any"))
}

// apt prepares an apt-get that reads the system's settings, but has its own sources, lists and installed packages.
func (a *Archive) apt(ctx context.Context, args ...string) *exec.Cmd {
	in := func(name string) string { return filepath.Join(a.work, name) }
	settings := []string{
		"Dir::Etc::SourceList=" + in("sources.list"), "Dir::Etc::SourceParts=" + in("none"),
		"Dir::Etc::Preferences=" + os.DevNull, "Dir::Etc::PreferencesParts=" + in("none"), "APT::Default-Release=",
		"Dir::State=" + a.work, "Dir::State::Lists=" + in("lists"), "Dir::State::Status=" + in("status"),
		"Dir::Cache=" + a.work, "Dir::Cache::Archives=" + in("archives"), "Dir::Cache::pkgcache=" + in("pkgcache.bin"), "Dir::Cache::srcpkgcache=",
		"APT::Architecture=" + runtime.GOARCH, "Debug::NoLocking=true", "Acquire::GzipIndexes=false",
		"Acquire::Retries=2", "Acquire::http::Timeout=20", "APT::Install-Recommends=false", "APT::Install-Suggests=false",
		// These hold even where the system has turned the checks off.
		"Acquire::AllowInsecureRepositories=false", "Acquire::AllowWeakRepositories=false", "APT::Get::AllowUnauthenticated=false",
		// The suite takes the next release's name every few years.
		"Acquire::AllowReleaseInfoChange=true",
	}
	if self, err := user.Current(); err == nil {
		settings = append(settings, "APT::Sandbox::User="+self.Username) // apt's own user could not write to the folder
	}
	all := []string{"-qq", "-c", in("apt.conf")}
	for _, setting := range settings {
		all = append(all, "-o", setting)
	}
	return kit.Command(ctx, "apt-get", append(all, args...)...)
}

// Selection is some packages with all that they depend on.
type Selection struct {
	// ID changes whenever any of them gets a new version.
	ID string

	names []string // those that were asked for
	files []string
	bytes int64
}

// Select works out what the packages need. It downloads nothing.
func (a *Archive) Select(ctx context.Context, packages ...string) (Selection, error) {
	s := Selection{names: append(slices.Clone(packages), "patchelf")}
	// With an empty folder for downloads, apt also lists the files that it has already.
	cmd := a.apt(ctx, append([]string{"-o", "Dir::Cache::Archives=" + filepath.Join(a.work, "none"), "install", "--yes", "--print-uris"}, s.names...)...)
	var listing bytes.Buffer
	cmd.Stdout = &listing
	if _, err := kit.Output(cmd); err != nil {
		return s, fmt.Errorf("%s does not offer %s for %s: %w", a.Name(), strings.Join(packages, " and "), runtime.GOARCH, err)
	}
	for line := range strings.Lines(listing.String()) {
		// 'ADDRESS' FILE SIZE HASH
		if fields := strings.Fields(line); len(fields) >= 3 && strings.HasSuffix(fields[1], ".deb") {
			n, _ := strconv.ParseInt(fields[2], 10, 64)
			s.files, s.bytes = append(s.files, fields[1]), s.bytes+n
		}
	}
	slices.Sort(s.files)
	s.ID = fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(s.files, " "))))
	return s, nil
}

// Version returns the upstream version of one of the packages, such as 1.9.5 for 1:1.9.5+dfsg-2.
func (s Selection) Version(name string) string {
	for _, file := range s.files {
		if version, ok := strings.CutPrefix(file, name+"_"); ok {
			if _, rest, hasEpoch := strings.Cut(version, "%3a"); hasEpoch {
				version = rest
			}
			return version[:strings.IndexAny(version+"_", "+~-_")]
		}
	}
	return ""
}

// Unpack downloads the selection and unpacks it into dir. The programs whose names match the pattern then run from
// dir/usr/bin, for as long as dir stays where it is.
func (a *Archive) Unpack(ctx context.Context, s Selection, dir, programs string) (err error) {
	if err := a.download(ctx, s); err != nil {
		return err
	}
	task := a.progress.Start("unpacking "+s.names[0], 0, s.bytes)
	defer func() { task.End(err) }()
	for _, file := range s.files {
		path := filepath.Join(a.work, "archives", file)
		if _, err := kit.Output(kit.Command(ctx, "dpkg-deb", "--extract", path, dir)); err != nil {
			return err
		}
		if info, err := os.Stat(path); err == nil {
			task.Add(info.Size())
		}
	}
	return relocate(ctx, dir, programs)
}

func (a *Archive) download(ctx context.Context, s Selection) (err error) {
	task := a.progress.Start(s.names[0]+" from "+a.Name(), 0, s.bytes)
	defer func() { task.End(err) }()
	meter := &downloadMeter{task: task, total: s.bytes}
	cmd := a.apt(ctx, append([]string{"-o", "APT::Status-Fd=1", "install", "--yes", "--download-only"}, s.names...)...)
	cmd.Stdout = meter
	if err := runTied(cmd); err != nil {
		return err
	}
	meter.reach(100)
	return nil
}

// downloadMeter turns apt's lines, such as "dlstatus:3:41.5:Retrieving file 3 of 9", into progress.
type downloadMeter struct {
	task         progress.Task
	total, shown int64
}

func (m *downloadMeter) Write(p []byte) (int, error) {
	for line := range strings.Lines(string(p)) {
		var file int
		var percent float64
		if _, err := fmt.Sscanf(line, "dlstatus:%d:%f:", &file, &percent); err == nil {
			m.reach(percent)
		}
	}
	return len(p), nil
}

func (m *downloadMeter) reach(percent float64) {
	if done := int64(float64(m.total) * percent / 100); done > m.shown {
		m.task.Add(done - m.shown)
		m.shown = done
	}
}
