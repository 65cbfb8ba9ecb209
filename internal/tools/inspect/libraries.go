package inspect

import (
	"bytes"
	"context"
	"debug/elf"
	"io"
	"maps"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"drayman/internal/core/receipt"
)

var libraryVersion = regexp.MustCompile(`\.so(\.\d+)+$`)

// libraryName returns a library's name without its version or folder, so that
// an upgrade shows as a changed file.
func libraryName(at string) string {
	if _, below, ok := strings.Cut(at, "-packages/"); ok {
		return "lib/" + below // many of Python's have the same base name
	}
	return "lib/" + libraryVersion.ReplaceAllString(path.Base(at), ".so")
}

// addLibraries lists libraries by name, or by path if several have the same
// name.
func (c *capture) addLibraries(paths []string) (added []*file) {
	paths = slices.DeleteFunc(paths, c.has)
	uses := map[string]int{}
	for _, at := range paths {
		uses[libraryName(at)]++
	}
	slices.SortStableFunc(paths, func(a, b string) int { return strings.Compare(libraryName(a), libraryName(b)) })
	for _, at := range paths {
		name := libraryName(at)
		if uses[name] > 1 {
			name = "lib" + at
		}
		added = append(added, c.add(receipt.Library, name, at))
	}
	return added
}

// findLoaded lists the programs of the other processes, and all mapped code. A
// library that the program does not link and the profile does not name is
// marked OnDemand, because it may be loaded only later, as a math library's
// kernels are at the first request.
func (c *capture) findLoaded(program *file, others []process) {
	for _, p := range others {
		exe, _, err := p.program()
		exe = c.view.inner(exe)
		if err == nil && !c.has(exe) {
			c.add(receipt.Program, "program/"+path.Base(exe), exe).OnDemand = true
		}
	}
	var paths []string
	for _, at := range slices.Sorted(maps.Keys(c.mapped)) {
		if m := c.mapped[at]; m.code && (!m.deleted || strings.Contains(path.Base(at), ".so")) { // not a compiler's scratch memory
			paths = append(paths, at)
		}
	}
	libraries := c.addLibraries(paths)
	wanted := needs(program.real)
	for _, at := range strings.FieldsFunc(c.env["LD_PRELOAD"], func(r rune) bool { return r == ':' || r == ' ' }) {
		wanted = append(wanted, path.Base(at))
	}
	bySoname := map[string]*file{}
	for _, f := range libraries {
		f.OnDemand = !matches(c.profile.Libraries, path.Base(f.Path))
		bySoname[path.Base(f.Path)] = f
		for _, name := range dynamic(f.real, elf.DT_SONAME) {
			bySoname[name] = f
		}
	}
	for seen := map[string]bool{}; len(wanted) > 0; wanted = wanted[1:] {
		name := wanted[0]
		if seen[name] {
			continue
		}
		seen[name] = true
		f := bySoname[name]
		for i := 0; f == nil && i < len(libraries); i++ { // a link may give one library the name of another
			if at := libraries[i].Path; c.view.resolve(path.Join(path.Dir(at), name)) == at {
				f = libraries[i]
			}
		}
		if f != nil {
			f.OnDemand, wanted = false, append(wanted, needs(f.real)...)
		}
	}
}

func (c *capture) has(at string) bool {
	_, ok := c.byPath[at]
	return ok
}

func needs(real string) []string {
	names := dynamic(real, elf.DT_NEEDED)
	if loader := interpreter(real); loader != "" {
		names = append(names, path.Base(loader))
	}
	return names
}

// dynamic returns entries of a file's dynamic section, or none if it is not ELF.
func dynamic(real string, tag elf.DynTag) []string {
	f, err := elf.Open(real)
	if err != nil {
		return nil
	}
	defer f.Close()
	values, _ := f.DynString(tag)
	return values
}

// interpreter returns the loader of a program, or "" for one that has none.
func interpreter(real string) string {
	f, err := elf.Open(real)
	if err != nil {
		return ""
	}
	defer f.Close()
	for _, segment := range f.Progs {
		if segment.Type == elf.PT_INTERP {
			name, _ := io.ReadAll(io.LimitReader(segment.Open(), 4096))
			return strings.TrimRight(string(name), "\x00")
		}
	}
	return ""
}

var listedLibrary = regexp.MustCompile(`(?m)^\s*(?:\S+ => )?(.*/.*) \(0x[0-9a-f]+\)$`)

// findLinked lists the libraries that a configured program would load. Like
// ldd, it asks the program's own dynamic loader, so that run paths and the
// environment apply, without running the program. loader is the loader and
// options that a launcher names, if any.
func (c *capture) findLinked(ctx context.Context, program *file, loader []string) {
	if len(loader) == 0 {
		loader = []string{interpreter(program.real)}
	}
	if loader[0] == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	cmd := exec.CommandContext(ctx, loader[0], slices.Concat(loader[1:], []string{"--list", program.real})...)
	cmd.Dir, cmd.Env = c.view.dir, []string{}
	for name, value := range c.env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		c.addUnknown(receipt.Library, "libraries", "the loader cannot list them: "+string(bytes.TrimSpace(out[max(0, len(out)-200):])))
		return
	}
	var paths []string
	for _, found := range listedLibrary.FindAllSubmatch(out, -1) {
		if at, err := filepath.EvalSymlinks(c.view.abs(string(found[1]))); err == nil {
			paths = append(paths, at)
		}
	}
	slices.Sort(paths)
	c.addLibraries(slices.Compact(paths))
}

// vectorSets pairs ggml's name for each vector instruction set with the one in
// /proc/cpuinfo.
var vectorSets = []struct{ name, cpuFlag string }{
	{"AVX", "avx"}, {"AVX2", "avx2"}, {"AVX512", "avx512f"}, {"FMA", "fma"}, {"F16C", "f16c"}, {"NEON", "asimd"}, {"DOTPROD", "asimddp"}, {"SVE", "sve"},
}

// findVector reads what ggml's CPU code was built with. Other engines choose their kernels as they run.
func (c *capture) findVector() {
	if !matches(c.profile.Libraries, "libggml-cpu.so") {
		return
	}
	c.receipt.Identity.Vector = receipt.Unknown[[]string]("its CPU code has no symbols that say")
	for _, f := range c.files {
		if f.Name != receipt.Program && !strings.HasPrefix(f.Name, "lib/libggml-cpu") && f.Name != "lib/libggml.so" {
			continue
		}
		if built, ok := builtWith(f.real); ok {
			c.receipt.Identity.Vector = receipt.Known(built)
			return
		}
	}
	if c.receipt.Planned() { // it may choose its CPU code as it starts
		c.receipt.Identity.Vector = receipt.Fact[[]string]{}
	}
}

// builtWith returns the instruction sets that a ggml library was built with. It
// reads the machine code of the ggml_cpu_has_* functions, which return
// constants, instead of running them.
func builtWith(real string) (built []string, ok bool) {
	f, err := elf.Open(real)
	if err != nil {
		return nil, false
	}
	defer f.Close()
	text := f.Section(".text")
	symbols, _ := f.DynamicSymbols()
	if !slices.ContainsFunc(symbols, func(s elf.Symbol) bool { return strings.HasPrefix(s.Name, "ggml_") }) {
		symbols, _ = f.Symbols() // ggml is linked into the program
	}
	built = []string{}
	for _, set := range vectorSets {
		name := "ggml_cpu_has_" + strings.ToLower(set.name)
		i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == name && s.Section != elf.SHN_UNDEF })
		if i < 0 || text == nil || text.ReaderAt == nil {
			continue
		}
		code := make([]byte, min(symbols[i].Size, 24))
		if _, err := text.ReadAt(code, int64(symbols[i].Value-text.Addr)); err != nil {
			return nil, false
		}
		has, constant := returned(f.Machine, code)
		if !constant {
			return nil, false
		}
		ok = true
		if has {
			built = append(built, set.name)
		}
	}
	return built, ok
}

// returned finds the instruction that sets a function's result to 1 or to 0.
func returned(machine elf.Machine, code []byte) (one, constant bool) {
	has := func(instructions ...string) bool {
		return slices.ContainsFunc(instructions, func(s string) bool { return bytes.Contains(code, []byte(s)) })
	}
	switch machine {
	case elf.EM_X86_64:
		one = has("\xb8\x01\x00\x00\x00") // mov eax, 1
		return one, one || has("\x31\xc0", "\xb8\x00\x00\x00\x00")
	case elf.EM_AARCH64:
		one = has("\x20\x00\x80\x52") // mov w0, #1
		return one, one || has("\x00\x00\x80\x52", "\xe0\x03\x1f\x2a")
	}
	return false, false
}
