package kit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

// checkTimeout bounds the trial run of a build.
const checkTimeout = 5 * time.Minute

// Program is the Runtime of a native program: the one on PATH, or conda-forge's in a private prefix.
type Program struct {
	Name  string   // of the file
	Conda []string // packages, the program's own first; none if conda-forge lacks it
	Check []string // arguments with which it does nothing, and succeeds
	// Otherwise tells the user another way to get the program, such as "run `apt install espeak-ng`".
	Otherwise string
}

// Tool returns another program that came with the build, or else the one on PATH, or else "".
func (b Build) Tool(name string) string {
	if path := filepath.Join(filepath.Dir(b.Path), name); Runnable(path) {
		return path
	}
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	return ""
}

func (p Program) builds(h Home) []Build {
	var builds []Build
	for _, r := range h.Records() {
		builds = append(builds, h.build(r))
	}
	if path, err := exec.LookPath(p.Name); err == nil && !slices.ContainsFunc(builds, func(b Build) bool { return b.Path == path }) {
		builds = append(builds, Build{Path: path, Origin: OriginPath})
	}
	return builds
}

func (p Program) at(_ Home, enginePath string) (Build, error) {
	path, err := Locate(enginePath, p.Name)
	return Build{Path: path, Origin: OriginConfigured}, err
}

func (Program) ready(_ Home, b Build) (Build, error) { return b, nil }

func (p Program) works(ctx context.Context, b Build) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	_, err := Output(Command(ctx, b.Path, p.Check...))
	return err
}

func (p Program) install(ctx context.Context, h Home, o Options) error {
	err := errors.New("conda-forge does not have it")
	if len(p.Conda) > 0 {
		_, err = h.Add(OriginConda, func(dir string) (Record, error) {
			err := CondaCreate(ctx, dir, p.Conda, o.Progress, o.Log)
			version, _ := CondaPackage(dir, packageName(p.Conda[0]))
			return Record{Program: filepath.Join("bin", p.Name), Version: version}, err
		}, func(program string) error { return p.works(ctx, Build{Path: program, Origin: OriginConda}) })
	}
	if err != nil {
		return fmt.Errorf("%w\nAnother way is to %s", err, cmp.Or(p.Otherwise, "put "+p.Name+" on PATH"))
	}
	return nil
}
