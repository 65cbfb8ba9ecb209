package fleet

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"drayman/internal/config"
	"drayman/internal/serve/recipe"
	"drayman/internal/tools/campaign"
	"drayman/internal/tools/campaign/screen"
)

// Untrusted returns the verdict on a check that names a file or a flag which this node does not take from the
// database. Otherwise it is nil. It reads nothing, so the verdict tells nothing of the node's disk.
func Untrusted(trust config.Trust, s campaign.Settings, r campaign.Request) *campaign.Verdict {
	var cause string
	switch flag := recipe.UntrustedFlag(s.Local.Args, trust.Args); {
	case flag != "":
		cause = fmt.Sprintf("the node does not take the flag %s from the database; add it to `fleet.trust.args` in the node's file", flag)
	case r.Source.Local() && !within(trust.Folders, r.Source.Path, r.Source.Select, r.File):
		cause = "the node does not take this path from the database; add its folder to `fleet.trust.folders` in the node's file"
	default:
		return nil
	}
	return &campaign.Verdict{Status: campaign.Inconclusive, Cause: screen.OneLine(cause + ", and raise `round`")}
}

// within reports whether a path lies in one of the folders, and none of the names that pick a file in it leads out.
// It follows no link: those in a trusted folder are its owner's.
func within(folders []string, path string, picks ...string) bool {
	if !filepath.IsAbs(path) || slices.ContainsFunc(append(picks, path), climbs) {
		return false
	}
	return slices.ContainsFunc(folders, func(folder string) bool {
		rest, err := filepath.Rel(folder, path)
		return err == nil && filepath.IsLocal(rest)
	})
}

// climbs reports whether a name has a ".." step, by any of the separators at which a source is split or trimmed.
func climbs(name string) bool {
	steps := strings.FieldsFunc(name, func(r rune) bool { return r == '/' || r == ':' })
	return slices.ContainsFunc(steps, func(step string) bool { return strings.TrimSpace(step) == ".." })
}
