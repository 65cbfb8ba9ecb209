package install

import (
	"fmt"
	"os"

	"drayman/internal/engine/kit"
)

const (
	choiceFile   = "chosen.json"
	choiceFormat = 1
	// onPath stands for the folder of the build on PATH.
	onPath = "PATH"
)

// choice records which build is current, and why. Without one, the current build is the one on PATH, or else the
// newest.
type choice struct {
	Format   int    `json:"format"`
	Folder   string `json:"folder"`
	Previous string `json:"previous,omitempty"`
	// Automatic says that drayman picked the build. One that the user named stays, however slow it is.
	Automatic bool `json:"automatic,omitempty"`
	// Variant is the one that the user named, if any. An upgrade keeps to it.
	Variant string `json:"variant,omitempty"`
	// Passed is the stamp of the program that was on PATH when the choice was made.
	Passed string `json:"passed,omitempty"`
	// Settled identifies a build and the machine's cards for which a search found no better build, so that the search
	// is not repeated.
	Settled string `json:"settled,omitempty"`
}

func readChoice(h kit.Home) (c choice) {
	kit.ReadJSON(h.Join(choiceFile), &c)
	return c
}

func (c choice) write(h kit.Home) error {
	c.Format = choiceFormat
	return kit.WriteJSON(h.Join(choiceFile), c)
}

// yieldsTo reports whether b appeared on PATH after this automatic choice was made, and so takes precedence over it.
func (c choice) yieldsTo(b Build) bool {
	return c.Automatic && b.folder == onPath && stamp(b.Path) != c.Passed
}

// named reports whether the user asked for this build.
func (c choice) named(b Build) bool { return !c.Automatic && c.Folder == b.folder }

// stamp changes when a program is replaced.
func stamp(path string) string {
	info, err := os.Stat(path)
	if err != nil {
		return ""
	}
	return fmt.Sprint(path, " ", info.Size(), " ", info.ModTime().UnixNano())
}
