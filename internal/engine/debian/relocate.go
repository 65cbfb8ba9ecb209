package debian

import (
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"drayman/internal/engine/kit"
)

// relocate patches the programs to use the dynamic loader and libraries that were unpacked beside them. A wrapper
// script that runs the loader would also work, but the loader would then be the process's executable, and llama-server
// could not start copies of itself.
//
// A library that the folder lacks, such as a GPU's driver, still comes from the system: the unpacked loader reads the
// system's /etc/ld.so.cache, and a newer C library runs what was built for an older one.
func relocate(ctx context.Context, root, pattern string) error {
	// Patterns are matched within the folder, whose own name may have a bracket or a star.
	glob := func(pattern string) []string {
		found, _ := fs.Glob(os.DirFS(root), pattern)
		for i, name := range found {
			found[i] = filepath.Join(root, name)
		}
		return found
	}
	bin := filepath.Join(root, "usr", "bin")
	loaders, programs := glob("usr/lib/*-linux-gnu/ld-linux-*.so.?"), glob("usr/bin/"+pattern)
	if len(loaders) == 0 || len(programs) == 0 {
		return errors.New("the packages lack the program or its loader")
	}
	loader, lib := loaders[0], filepath.Dir(loaders[0])
	patchelf := func(args ...string) error {
		cmd := kit.Command(ctx, loader, append([]string{"--library-path", ".", filepath.Join(bin, "patchelf")}, args...)...)
		cmd.Dir = lib
		_, err := kit.Output(cmd)
		return err
	}

	// Remove the character set converters, since the C library only looks for them in the system's folder.
	if err := os.RemoveAll(filepath.Join(lib, "gconv")); err != nil {
		return err
	}
	libraries, dirs, err := runPaths(root, lib, programs)
	if err != nil {
		return err
	}
	// A library's own run path would lead to the system's folders, and hide the program's.
	for _, library := range libraries {
		if err := patchelf("--remove-rpath", library); err != nil {
			return err
		}
	}
	// On a system, update-alternatives would link these libraries into lib.
	dirs = append(dirs, glob("usr/lib/*-linux-gnu/openblas-*")...)
	var search []string
	for _, dir := range dirs {
		relative, err := filepath.Rel(bin, dir)
		if err != nil {
			return err
		}
		search = append(search, "$ORIGIN/"+relative)
	}
	// patchelf takes several files, but gets only the first one right.
	for _, program := range programs {
		if err := patchelf("--set-interpreter", loader, program); err != nil {
			return err
		}
		// Unlike a RUNPATH, an RPATH also holds for the libraries that libraries load.
		if err := patchelf("--force-rpath", "--set-rpath", strings.Join(search, ":"), program); err != nil {
			return err
		}
	}

	// ggml looks for its back ends in the system's folder first, and then beside the program.
	for _, backend := range glob("usr/lib/*-linux-gnu/ggml/*/libggml-*.so") {
		if err := os.Rename(backend, filepath.Join(bin, filepath.Base(backend))); err != nil {
			return err
		}
	}
	for _, library := range glob("usr/lib/*-linux-gnu/libggml.so.*.*") {
		if err := hideSystemBackends(library, filepath.Base(lib)); err != nil {
			return err
		}
	}
	return nil
}

// runPaths returns the libraries under lib that have a run path, and the folders to search for libraries: lib itself,
// and the run paths of those libraries and of the programs, mapped into root.
func runPaths(root, lib string, programs []string) (libraries, dirs []string, err error) {
	dirs = []string{lib}
	note := func(file string) bool {
		paths := runPath(file)
		for _, path := range paths {
			dir := filepath.Join(root, path)
			if rest, ok := strings.CutPrefix(path, "$ORIGIN"); ok {
				dir = filepath.Join(filepath.Dir(file), rest)
			}
			if !slices.Contains(dirs, dir) {
				dirs = append(dirs, dir)
			}
		}
		return len(paths) > 0
	}
	for _, program := range programs {
		note(program)
	}
	err = filepath.WalkDir(lib, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.Contains(entry.Name(), ".so") && note(path) {
			libraries = append(libraries, path)
		}
		return err
	})
	return libraries, dirs, err
}

func runPath(file string) []string {
	f, err := elf.Open(file)
	if err != nil {
		return nil // such as a linker script
	}
	defer f.Close()
	modern, _ := f.DynString(elf.DT_RUNPATH)
	old, _ := f.DynString(elf.DT_RPATH)
	return filepath.SplitList(strings.Join(append(modern, old...), ":"))
}

// hideSystemBackends keeps libggml from loading the back ends of a ggml that is installed on the system, which
// belong to another version. Their folder is compiled in, so its name is overwritten with one of the same length
// that cannot exist.
func hideSystemBackends(library, triplet string) error {
	code, err := os.ReadFile(library)
	if err != nil {
		return err
	}
	code = bytes.ReplaceAll(code, []byte("/usr/lib/"+triplet), []byte("/dev/null"+triplet))
	return os.WriteFile(library, code, 0o644)
}
