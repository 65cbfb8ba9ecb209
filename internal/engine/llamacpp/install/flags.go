package install

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"drayman/internal/text/suggest"
)

// loadFlags are those that current builds of llama-server have replaced with --load-mode.
var loadFlags = map[string]struct {
	setting string
	on      bool
}{
	"--mmap": {"MMAP", true}, "--no-mmap": {"MMAP", false}, "--mlock": {"MLOCK", true},
	"--direct-io": {"DIO", true}, "-dio": {"DIO", true}, "--no-direct-io": {"DIO", false}, "-ndio": {"DIO", false},
}

// TranslateFlags returns llama-server's arguments as the build spells them. --no-mmap, --mlock, --direct-io and their
// variables in env become --load-mode for a build that has only that: it would refuse the flags and ignore the variables.
func TranslateFlags(ctx context.Context, b Build, args []string, env map[string]string) []string {
	settings := map[string]bool{}
	for _, name := range []string{"MMAP", "MLOCK", "DIO"} {
		if value, ok := env["LLAMA_ARG_"+name]; ok {
			settings[name] = slices.Contains([]string{"1", "on", "true", "enabled"}, value)
		}
		if _, ok := env["LLAMA_ARG_NO_"+name]; ok {
			settings[name] = false
		}
	}
	var rest []string
	for _, arg := range args {
		if flag, ok := loadFlags[usualSpelling(arg)]; ok {
			settings[flag.setting] = flag.on
		} else {
			rest = append(rest, arg)
		}
	}
	if len(settings) == 0 {
		return args
	}
	if known := flagsOf(ctx, b); known["--mlock"] || !known["--load-mode"] {
		return args
	}
	if slices.Contains(rest, "--load-mode") || slices.Contains(rest, "-lm") {
		return rest
	}
	mmap, given := settings["MMAP"]
	mode := "auto"
	switch {
	case settings["DIO"]:
		mode = "dio"
	case settings["MLOCK"] && given && !mmap:
		mode = "mlock"
	case settings["MLOCK"]:
		mode = "mmap+mlock"
	case mmap:
		mode = "mmap"
	case given:
		mode = "none"
	}
	return append(rest, "--load-mode", mode)
}

// ForArgs returns the build to use for a model with these arguments. That is the current one, unless it lacks a flag
// that the previous one has. It then returns the previous build and that flag, so that an upgrade breaks no model.
func ForArgs(ctx context.Context, current Build, args []string) (_ Build, lacking string) {
	if current.project != Llama || current.Role != RoleCurrent || len(args) == 0 {
		return current, ""
	}
	previous, ok := Llama.previous(current.home)
	if !ok {
		return current, ""
	}
	known := flagsOf(ctx, current)
	for _, arg := range TranslateFlags(ctx, current, args, nil) {
		flag := usualSpelling(arg)
		if strings.HasPrefix(flag, "-") && len(known) > 0 && !known[flag] && flagsOf(ctx, previous)[flag] {
			return previous, flag
		}
	}
	return current, ""
}

// CheckArgs returns an error for the first flag that would keep the build from starting, since it does not know it.
func CheckArgs(ctx context.Context, b Build, args []string) error {
	if len(args) == 0 {
		return nil
	}
	known := flagsOf(ctx, b)
	args = TranslateFlags(ctx, b, args, nil)
	for i, arg := range args {
		flag := usualSpelling(arg)
		if known[flag] || !flagForm.MatchString(flag) {
			continue
		}
		// The help leaves some flags out, and a value can look like a flag, so the build itself is asked.
		asked := []string{arg, "--version"}
		if i > 0 && flagForm.MatchString(args[i-1]) {
			asked = slices.Insert(asked, 0, args[i-1])
		}
		if _, err := run(ctx, b.Path, asked...); err == nil || !strings.Contains(err.Error(), "invalid argument: "+flag) {
			continue
		}
		if name, value, _ := strings.Cut(flag, "="); known[name] {
			return fmt.Errorf("`args` has %s, but llama-server takes a flag's value as the next word; write %s %s", arg, name, value)
		}
		return fmt.Errorf("`args` has %s, which %s does not know%s; correct or remove it, or name another build in `engine_path`",
			arg, b.Path, suggest.Hint(flag, slices.Sorted(maps.Keys(known))))
	}
	return nil
}

// usualSpelling reads a long flag as llama-server does.
func usualSpelling(arg string) string {
	if strings.HasPrefix(arg, "--") {
		return strings.ReplaceAll(arg, "_", "-")
	}
	return arg
}

var (
	knownFlags sync.Map // by the program's stamp
	flagForm   = regexp.MustCompile(`^--?[A-Za-z][\w.-]*(=.*)?$`)
	// "-dio,  --direct-io, -ndio, --no-direct-io" at the start of a line of --help
	flagNames = regexp.MustCompile(`(?m)^(?:-[\w.-]+,? *)+`)
)

// flagsOf returns the flags in a build's --help, or none if it gives no answer.
func flagsOf(ctx context.Context, b Build) map[string]bool {
	key := stamp(b.Path)
	if known, ok := knownFlags.Load(key); ok {
		return known.(map[string]bool)
	}
	help, err := run(ctx, b.Path, "--help")
	if err != nil {
		return nil
	}
	flags := map[string]bool{}
	for _, names := range flagNames.FindAllString(help, -1) {
		for name := range strings.FieldsSeq(strings.ReplaceAll(names, ",", " ")) {
			flags[name] = true
		}
	}
	knownFlags.Store(key, flags)
	return flags
}
