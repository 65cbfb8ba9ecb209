package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// condaTool returns the quickest package manager at hand. A shell often knows them only as
// functions, with the program's path in a variable.
func condaTool() (string, error) {
	for _, name := range []string{"micromamba", "mamba", os.Getenv("MAMBA_EXE"), "conda", os.Getenv("CONDA_EXE")} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("none of micromamba, mamba and conda is installed")
}

func (in installer) conda(ctx context.Context) (record, error) {
	tool, err := condaTool()
	if err != nil {
		return record{}, err
	}
	spec := "llama.cpp"
	version := strings.TrimPrefix(strings.TrimPrefix(in.Version, latest), "b")
	if in.Variant != "" {
		spec += "=" + cmp.Or(version, "*") + "=" + strings.NewReplacer("-", "", ".", "").Replace(in.Variant) + "*"
	} else if version != "" {
		spec += "=" + version
	}
	return in.add(ctx, OriginConda, func(dir string) (_ record, err error) {
		fmt.Fprintf(in.Log, "Installing conda-forge's llama.cpp with %s. This may take a few minutes.\n", filepath.Base(tool))
		task := in.Progress.Start("llama.cpp from conda-forge", 0, 0)
		defer func() { task.End(err) }()
		if _, err := output(command(ctx, tool, "create", "--yes", "--quiet", "--prefix", dir,
			"--override-channels", "--channel", "conda-forge", spec)); err != nil {
			return record{}, cmp.Or(ctx.Err(), err)
		}
		r := record{Program: filepath.Join("bin", program)}
		r.Version, r.Variant = condaPackage(dir)
		r.Variant = cmp.Or(in.Variant, r.Variant)
		return r, nil
	})
}

// condaPackage reads the package's name in a prefix, because conda-forge's program calls itself version 1.
func condaPackage(prefix string) (version, variant string) {
	files, _ := os.ReadDir(filepath.Join(prefix, "conda-meta"))
	for _, file := range files {
		if rest, ok := strings.CutPrefix(file.Name(), "llama.cpp-"); ok {
			version, build, _ := strings.Cut(rest, "-")
			variant, _, _ = strings.Cut(build, "_")
			return tag(version), strings.TrimRight(variant, "0123456789")
		}
	}
	return "", ""
}
