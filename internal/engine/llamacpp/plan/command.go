package plan

import "slices"

// WithoutContext returns a planned command without the flag that sizes its context.
func WithoutContext(command []string) []string {
	i := slices.Index(command, "--ctx-size")
	if i < 0 {
		return command
	}
	return slices.Concat(command[:i], command[i+2:])
}
