// Package catalog lists the engines.
package catalog

import (
	"path/filepath"
	"slices"

	"drayman/internal/engine"
	"drayman/internal/engine/generic"
	"drayman/internal/engine/kit"
	"drayman/internal/engine/llamacpp"
	"drayman/internal/engine/ocr"
	"drayman/internal/engine/speech"
	"drayman/internal/engine/whisper"
	"drayman/internal/launch"
)

// For returns the engine that calls the workers of a launch.Launch.Engine. Any without an entry speaks OpenAI's API.
func For(name string) engine.Engine {
	if e, ok := callers[name]; ok {
		return e
	}
	return generic.Engine{Llama: llamacpp.Engine{}}
}

var callers = map[string]engine.Engine{launch.LlamaCpp: llamacpp.Engine{}}

// All are the engines before which drayman's own worker stands.
var All = []kit.Engine{whisper.Engine, speech.Piper, speech.Espeak, ocr.RapidOCR, ocr.Tesseract}

// Named finds an engine.
func Named(name string) (kit.Engine, bool) {
	i := slices.IndexFunc(All, func(e kit.Engine) bool { return e.Name == name })
	if i < 0 {
		return kit.Engine{}, false
	}
	return All[i], true
}

// ForWeights finds the engine whose weights a file is, if it is not llama.cpp's.
func ForWeights(path string) (kit.Engine, bool) {
	for _, e := range All {
		if e.Examine != nil && filepath.Ext(path) != ".gguf" {
			if _, err := e.Examine(path); err == nil {
				return e, true
			}
		}
	}
	return kit.Engine{}, false
}
