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

// Untrusted returns an inconclusive verdict if a check names a path or a flag
// that this node does not accept from the database, and otherwise nil. It reads
// no files, so the verdict reveals nothing about the node's disk.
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

// within reports whether a path is inside one of the folders, and none of the
// names that select a file in it contains "..". It does not resolve symbolic
// links, because those in a trusted folder are its owner's choice.
func within(folders []string, path string, picks ...string) bool {
	if !filepath.IsAbs(path) || slices.ContainsFunc(append(picks, path), climbs) {
		return false
	}
	return slices.ContainsFunc(folders, func(folder string) bool {
		rest, err := filepath.Rel(folder, path)
		return err == nil && filepath.IsLocal(rest)
	})
}

// climbs reports whether a name has a ".." segment, allowing for the separators
// and white space that parsing a source removes.
func climbs(name string) bool {
	steps := strings.FieldsFunc(name, func(r rune) bool { return r == '/' || r == ':' })
	return slices.ContainsFunc(steps, func(step string) bool { return strings.TrimSpace(step) == ".." })
}
