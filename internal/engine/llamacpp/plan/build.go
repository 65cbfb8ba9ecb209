package plan

import (
	"strconv"
	"strings"
)

// measuredBuild is the earliest build of llama.cpp that is known to keep only the logits that it needs, to reserve
// little scratch space, and to have --load-mode.
const measuredBuild = 11669

// isRecent reports whether a version, such as "b11669", is measuredBuild or later. An unknown one is not.
func isRecent(version string) bool {
	number, err := strconv.Atoi(strings.TrimPrefix(version, "b"))
	return err == nil && strings.HasPrefix(version, "b") && number >= measuredBuild
}
