package receipt

import (
	"maps"
	"slices"

	"drayman/internal/text/phrase"
)

// Parity is how the artifacts stand to pinned ones. The lists hold artifacts' names.
type Parity struct {
	Against  string   `json:"against"`
	Matched  int      `json:"matched"`
	Patched  []string `json:"patched,omitempty"` // differ just as the patch declares
	Differ   []string `json:"differ,omitempty"`
	Missing  []string `json:"missing,omitempty"`  // pinned, and not installed
	Unpinned []string `json:"unpinned,omitempty"` // installed sources that are not pinned
	Unread   []string `json:"unread,omitempty"`
}

// Holds reports whether something was compared, and all that is pinned is as pinned.
func (p Parity) Holds() bool {
	return p.Matched+len(p.Patched) > 0 && len(p.Differ)+len(p.Missing)+len(p.Unread) == 0
}

// Compare works out the parity with pinned, which has a SHA-256 by the name or the path of an artifact.
func (r *Receipt) Compare(against string, pinned map[string]string) Parity {
	p, left := Parity{Against: against}, maps.Clone(pinned)
	for _, a := range r.Artifacts {
		want, ok := pinned[a.Name]
		if !ok {
			want, ok = pinned[a.Path]
		}
		delete(left, a.Name)
		delete(left, a.Path)
		switch {
		case !ok && a.Role == Source:
			p.Unpinned = append(p.Unpinned, a.Name)
		case !ok:
		case a.SHA256 == "":
			p.Unread = append(p.Unread, a.Name)
		case a.SHA256 == want:
			p.Matched++
		case r.Patch != nil && r.Patch.covers(a) && a.SHA256 == r.Patch.SHA256 && (r.Patch.BaseSHA256 == "" || want == r.Patch.BaseSHA256):
			p.Patched = append(p.Patched, a.Name)
		default:
			p.Differ = append(p.Differ, a.Name)
		}
	}
	if r.Subject.Imported == "" { // an imported receipt never listed every file
		p.Missing = slices.Sorted(maps.Keys(left))
	}
	return p
}

// covers reports whether the artifact could be the patched file. A copy among the patch's own files could not.
func (p *Patch) covers(a Artifact) bool {
	if p.File != "" {
		return a.Name == p.File
	}
	return a.Role == Source || a.Role == Library || a.Role == Program
}

// some lists the first few names.
func some(names []string) string { return phrase.Some(names, 5) }
