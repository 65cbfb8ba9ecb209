// Package lazy puts off work that is seldom needed, so that an idle server does not hold its memory.
package lazy

import (
	"regexp"
	"sync"
)

// Regexp compiles a pattern at its first use. One with counted repeats takes hundreds of kilobytes.
func Regexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}
