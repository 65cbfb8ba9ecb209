package install

// Kept returns the folders of the builds that are in use or may be gone back to: the current one, the previous one, and
// the chosen one, which a build on PATH may hide from this process but not from another.
func (p *Project) Kept(dataDir string) []string {
	c := readChoice(p.home(dataDir))
	kept := []string{c.Folder, c.Previous}
	for i, b := range p.List(dataDir) {
		// Where no previous build is on record, the newest other one stands for it.
		if b.Role != "" || i == 1 && c.Previous == "" {
			kept = append(kept, b.folder)
		}
	}
	return kept
}
