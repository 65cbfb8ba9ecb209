package install

// Kept returns the folders of the builds that must not be removed: the current one, the previous one, and the recorded
// choice. A build on PATH may override that choice in this process but not in another.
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
