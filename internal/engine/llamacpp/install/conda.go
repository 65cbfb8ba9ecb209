package install

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"drayman/internal/engine/kit"
)

// condaVariants are the beginnings of the build names that conda-forge is asked for.
var condaVariants = []string{plainVariant, "cuda", "rocm", "vulkan", "mps", "blas", "mkl"}

// conda takes the build from conda-forge. Which version that is shows only once it has been installed.
func (in *installer) conda(ctx context.Context, variant string) source {
	spec := in.project.Name
	version := strings.TrimLeft(strings.TrimPrefix(in.Version, latest), "bv")
	if variant != "" {
		spec += "=" + cmp.Or(version, "*") + "=" + strings.NewReplacer("-", "", ".", "").Replace(variant) + "*"
	} else if version != "" {
		spec += "=" + version
	}
	return source{func(kit.Record) bool { return false }, func(dir string) (kit.Record, error) {
		if variant != "" && !slices.ContainsFunc(condaVariants, func(known string) bool { return strings.HasPrefix(variant, known) }) {
			return kit.Record{}, fmt.Errorf("drayman knows no such build there, only %s", strings.Join(condaVariants, ", "))
		}
		err := kit.CondaCreate(ctx, dir, []string{spec}, in.Progress, in.Log)
		version, packaged := in.project.condaPackage(dir)
		return kit.Record{Program: filepath.Join("bin", in.project.program), Version: version, Variant: cmp.Or(variant, packaged)}, err
	}}
}

// condaPackage reads the package's name in a prefix, because conda-forge's llama-server calls itself version 1.
func (p *Project) condaPackage(prefix string) (version, variant string) {
	version, build := kit.CondaPackage(prefix, p.Name)
	variant, _, _ = strings.Cut(build, "_")
	return tag(version), strings.TrimRight(variant, "0123456789")
}
