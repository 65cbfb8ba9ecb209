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

// StableCommand returns a launch's command without the flags that do not affect saved slots and that a reload may
// change: the slot count of a shared cache, and drayman's speculation. With separate caches the slot count stays,
// because a saved slot records it.
func StableCommand(l *launch.Launch) []string {
	command := l.Command
	if l.Speculation == launch.OptionalDrafts {
		command = Without(command, "--spec-type", "--spec-ngram-simple-size-n", "--spec-ngram-simple-size-m")
	}
	if l.Slots <= 1 || slices.Contains(command, "--kv-unified") {
		command = slices.DeleteFunc(Without(command, "--parallel"), func(word string) bool { return word == "--kv-unified" })
	}
	return command
}
