package install

import (
	"cmp"
	"context"
	"path/filepath"
	"strings"

	"drayman/internal/engine/kit"
	"drayman/internal/launch"
)

func (in installer) conda(ctx context.Context) (kit.Record, error) {
	spec := launch.LlamaCpp
	version := strings.TrimLeft(strings.TrimPrefix(in.Version, latest), "bv")
	if in.Variant != "" {
		spec += "=" + cmp.Or(version, "*") + "=" + strings.NewReplacer("-", "", ".", "").Replace(in.Variant) + "*"
	} else if version != "" {
		spec += "=" + version
	}
	return in.add(ctx, OriginConda, func(dir string) (kit.Record, error) {
		err := kit.CondaCreate(ctx, dir, []string{spec}, in.Progress, in.Log)
		version, variant := condaPackage(dir)
		return kit.Record{Program: filepath.Join("bin", program), Version: version, Variant: cmp.Or(in.Variant, variant)}, err
	})
}

// condaPackage reads the package's name in a prefix, because conda-forge's program calls itself version 1.
func condaPackage(prefix string) (version, variant string) {
	version, build := kit.CondaPackage(prefix, launch.LlamaCpp)
	variant, _, _ = strings.Cut(build, "_")
	return tag(version), strings.TrimRight(variant, "0123456789")
}
