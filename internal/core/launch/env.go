package launch

import (
	"os"
	"regexp"
)

// EnvVar matches ${env.NAME}, which stands for a variable of drayman's own environment. It is filled in
// only as a process starts, so a launch never holds the value.
var EnvVar = regexp.MustCompile(`\$\{env\.([a-zA-Z_][a-zA-Z0-9_]*)\}`)

// WithEnv fills in each ${env.NAME}.
func WithEnv(text string) string {
	return EnvVar.ReplaceAllStringFunc(text, func(ref string) string { return os.Getenv(ref[len("${env.") : len(ref)-1]) })
}

// Unset returns the first variable that the texts refer to and that is not set, or "".
func Unset(texts []string) string {
	for _, text := range texts {
		for _, match := range EnvVar.FindAllStringSubmatch(text, -1) {
			if _, set := os.LookupEnv(match[1]); !set {
				return match[1]
			}
		}
	}
	return ""
}
