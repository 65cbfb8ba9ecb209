package library

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"drayman/internal/model/hub"
	"drayman/internal/text/suggest"
)

// settingsOf names the file that lies beside a Piper voice.
func settingsOf(voice string) string { return voice + ".json" }

// Singles returns the Piper voices and the whisper.cpp models among some files.
func Singles(files []hub.File) []hub.File {
	names := paths(files)
	return filter(files, func(f hub.File) bool {
		_, voiced := slices.BinarySearch(names, settingsOf(f.Path))
		return hub.IsWeights(f.Path) && !hub.IsGGUF(f.Path) && (voiced || path.Ext(f.Path) == ".bin")
	})
}

// shortName is en_US-john-medium for a voice, and base.en for ggml-base.en.bin.
func shortName(f hub.File) string {
	return strings.TrimPrefix(strings.TrimSuffix(path.Base(f.Path), path.Ext(f.Path)), "ggml-")
}

func chooseSingle(files []hub.File, name string) (choice, error) {
	all := Singles(files)
	found := filter(all, func(f hub.File) bool {
		return name == "" || f.Path == name || strings.EqualFold(path.Base(f.Path), name) || strings.EqualFold(shortName(f), name)
	})
	switch names := each(all, shortName); {
	case len(found) == 0:
		return choice{}, fmt.Errorf("there is no %s%s; choose one of: %s", name, suggest.Hint(name, names), some(names))
	case len(found) > 1:
		return choice{}, fmt.Errorf("there are several models here; put one of these after a colon: %s", some(names))
	}
	return choice{files: append(found, filter(files, func(f hub.File) bool { return f.Path == settingsOf(found[0].Path) })...)}, nil
}
