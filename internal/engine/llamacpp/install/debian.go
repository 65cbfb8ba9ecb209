package install

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

	"drayman/internal/engine/kit"
)

// debianBackends has the packages of each variant. ggml itself has code for every kind of CPU.
var debianBackends = map[string][]string{
	plainVariant: nil,
	// NVIDIA's Vulkan driver loads libEGL and libXext even where nothing is drawn, and servers and containers often lack them.
	"vulkan": {"libggml0-backend-vulkan", "libegl1", "libxext6"},
	"rocm":   {"libggml0-backend-hip"},
	// BLAS processes F16 and 8-bit prompts faster, but is only installed on request. Its floating-point results depend
	// on the batch size, so a prompt that is processed in slices would get a different reply from one processed whole.
	"blas": {"libopenblas0-openmp", "libggml0-backend-blas"},
}

// debian looks the build up in the development suite of Debian or Ubuntu.
func (in *installer) debian(ctx context.Context, variant string) (source, error) {
	backends, ok := debianBackends[variant]
	if !ok {
		return source{}, fmt.Errorf("there is no %s build: the variants are blas, cpu, rocm, vulkan", variant)
	}
	if in.Version != "" && in.Version != latest {
		return source{}, fmt.Errorf("only the current build is on offer: leave out --version, or take %s from the release", in.Version)
	}
	archive, err := in.archive()
	if err != nil {
		return source{}, err
	}
	tools := in.project.Name + "-tools"
	packages, err := archive.Select(ctx, append([]string{tools}, backends...)...)
	if err != nil {
		return source{}, err
	}
	have := func(r kit.Record) bool { return r.Packages == packages.ID }
	return source{have, func(dir string) (kit.Record, error) {
		r := kit.Record{Version: tag(packages.Version(tools)), Variant: variant, Packages: packages.ID, Program: filepath.Join("usr", "bin", in.project.program)}
		in.say("Unpacking %s %s (%s) from %s into a private folder.", in.project.Name, r.Version, variant, archive.Name())
		if err := archive.Unpack(ctx, packages, dir, in.project.tools); err != nil {
			return r, err
		}
		if in.project == Llama {
			// Use the build number, which can be compared with the versions of other origins.
			text, _ := run(ctx, filepath.Join(dir, r.Program), "--version")
			r.Version = cmp.Or(parseVersion(text), r.Version)
		}
		return r, nil
	}}, nil
}
