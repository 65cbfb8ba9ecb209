package plan

import (
	"slices"

	"drayman/internal/core/launch"
)

// Without returns a planned command without some flags, each of which has one value.
func Without(command []string, flags ...string) (rest []string) {
	for i, word := range command {
		if !slices.Contains(flags, word) && (i == 0 || !slices.Contains(flags, command[i-1])) {
			rest = append(rest, word)
		}
	}
	return rest
}

// Steady returns a launch's command without the slots of a shared cache and without drayman's drafts. A reload may
// change both, and neither changes what a saved slot means. Separate caches do: a saved slot records their number.
func Steady(l *launch.Launch) []string {
	command := l.Command
	if l.Speculation == launch.OptionalDrafts {
		command = Without(command, "--spec-type", "--spec-ngram-simple-size-n", "--spec-ngram-simple-size-m")
	}
	if l.Slots <= 1 || slices.Contains(command, "--kv-unified") {
		command = slices.DeleteFunc(Without(command, "--parallel"), func(word string) bool { return word == "--kv-unified" })
	}
	return command
}
