package launcher

import (
	"debug/elf"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var engineLibrary = regexp.MustCompile(`^lib(llama|ggml|mtmd).*\.so`)

// Code returns the files that tell the target's build from another: as a rule, the program. A current llama-server,
// though, is a stub that may be the same in two builds, and holds the path of its loader. Its libraries stand for it.
func (t Target) Code() []string {
	program, err := filepath.EvalSymlinks(t.Command[0])
	if err != nil {
		return t.Command[:1]
	}
	f, err := elf.Open(program)
	if err != nil {
		return t.Command[:1]
	}
	defer f.Close()
	needed, _ := f.ImportedLibraries()
	i := slices.IndexFunc(needed, func(name string) bool { return strings.HasSuffix(name, "-impl.so") })
	if i < 0 {
		return t.Command[:1]
	}
	var files []string
	for _, dir := range t.libraryDirs(program, f) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			name := entry.Name()
			// Those of the other tools are left out. So are links: they lead to files that are listed.
			if entry.Type().IsRegular() && engineLibrary.MatchString(name) && (name == needed[i] || !strings.HasSuffix(name, "-impl.so")) {
				files = append(files, filepath.Join(dir, name))
			}
		}
	}
	if !slices.ContainsFunc(files, func(file string) bool { return filepath.Base(file) == needed[i] }) {
		return t.Command[:1]
	}
	slices.Sort(files)
	return slices.Compact(files)
}

// libraryDirs returns the folders in which a build of llama.cpp keeps its libraries and back ends.
func (t Target) libraryDirs(program string, f *elf.File) []string {
	paths, _ := f.DynString(elf.DT_RPATH)
	modern, _ := f.DynString(elf.DT_RUNPATH)
	paths = append(append(paths, modern...), t.Env["LD_LIBRARY_PATH"])
	if i := slices.Index(t.Loader, "--library-path"); i >= 0 {
		paths = t.Loader[i+1 : i+2] // the run path then names the folders of a system that it was not built for
	}
	dirs := []string{filepath.Dir(program)}
	for _, dir := range filepath.SplitList(strings.Join(paths, ":")) {
		dir = filepath.Clean(strings.Replace(dir, "$ORIGIN", dirs[0], 1))
		if !filepath.IsAbs(dir) {
			continue
		}
		dirs = append(dirs, dir)
		if filepath.Base(dir) == "llama" { // Debian's layout
			backends, _ := filepath.Glob(filepath.Join(dir, "..", "ggml", "*"))
			dirs = append(append(dirs, filepath.Dir(dir)), backends...)
		}
	}
	return dirs
}
