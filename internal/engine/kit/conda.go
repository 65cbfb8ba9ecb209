package kit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"drayman/internal/text/progress"
)

// condaTool returns the fastest conda package manager that is installed. They are often only shell functions, with the
// program's path in MAMBA_EXE or CONDA_EXE.
func condaTool() (string, error) {
	for _, name := range []string{"micromamba", "mamba", os.Getenv("MAMBA_EXE"), "conda", os.Getenv("CONDA_EXE")} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("none of micromamba, mamba and conda is installed")
}

// CondaCreate creates a conda prefix with packages from conda-forge. The first spec names the install in progress
// messages.
func CondaCreate(ctx context.Context, prefix string, specs []string, reporter progress.Reporter, log io.Writer) (err error) {
	tool, err := condaTool()
	if err != nil {
		return err
	}
	name := packageName(specs[0])
	fmt.Fprintf(log, "Installing conda-forge's %s with %s. This may take a few minutes.\n", name, filepath.Base(tool))
	task := reporter.Start("Waiting for "+filepath.Base(tool), 0, 0)
	defer func() { task.End(err) }()
	args := []string{"create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"}
	if _, err := Output(Command(ctx, tool, append(args, specs...)...)); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	return nil
}

func packageName(spec string) string { return spec[:strings.IndexAny(spec+"=", "=<>")] }

// CondaPackage returns the version and the build string of a package in a prefix, if it is there.
func CondaPackage(prefix, name string) (version, build string) {
	files, _ := os.ReadDir(filepath.Join(prefix, "conda-meta"))
	for _, file := range files {
		if rest, ok := strings.CutPrefix(file.Name(), name+"-"); ok && strings.Count(rest, "-") == 1 {
			version, build, _ = strings.Cut(strings.TrimSuffix(rest, ".json"), "-")
			break
		}
	}
	return version, build
}
