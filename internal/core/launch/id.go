package launch

import (
	"crypto/sha256"
	"fmt"
	"strings"
)

// ShortID hashes the parts to an id that begins with the version of its format.
func ShortID(version string, parts []string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "\n")))
	return fmt.Sprintf("%s-%x", version, sum[:12])
}
