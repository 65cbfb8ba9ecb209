// Package catalog lists the engines.
package catalog

import (
	"path/filepath"
	"slices"

	"drayman/internal/core/launch"
	"drayman/internal/engine"
	"drayman/internal/engine/generic"
	"drayman/internal/engine/kit"
	"drayman/internal/engine/llamacpp"
	"drayman/internal/engine/ocr"
	"drayman/internal/engine/pyserver"
	"drayman/internal/engine/sglang"
	"drayman/internal/engine/speech"
	"drayman/internal/engine/vllm"
	"drayman/internal/engine/whisper"
)

// For returns the engine for a launch.Launch.Engine. Any name without an engine of its own gets the generic one, which
// speaks OpenAI's API.
func For(name string) engine.Engine {
	if name == launch.LlamaCpp {
		return llamacpp.Engine{}
	}
	if server, ok := Server(name); ok {
		return server
	}
	return generic.Engine{ByOwner: byOwner}
}

// servers are the engines that read a transformers folder.
var servers = []*pyserver.Server{vllm.Server, sglang.Server}

// Server finds an engine that reads a transformers folder.
func Server(name string) (*pyserver.Server, bool) {
	i := slices.IndexFunc(servers, func(s *pyserver.Server) bool { return s.Name == name })
	if i < 0 {
		return nil, false
	}
	return servers[i], true
}

// byOwner finds an engine by the name that its servers give as the owner of their models.
func byOwner(owner string) engine.Engine {
	if owner == "llamacpp" {
		return llamacpp.Engine{}
	}
	if server, ok := Server(owner); ok {
		return server
	}
	return nil
}

// KitSpecs describe the engines that package kit installs. llama.cpp is not among them, because it has an installer of
// its own in package llamacpp/install.
var KitSpecs = []kit.Spec{whisper.Spec, speech.Piper, speech.Espeak, ocr.RapidOCR, ocr.Tesseract, vllm.Server.Installer(), sglang.Server.Installer()}

// KitSpec finds one of KitSpecs by its name.
func KitSpec(name string) (kit.Spec, bool) {
	i := slices.IndexFunc(KitSpecs, func(e kit.Spec) bool { return e.Name == name })
	if i < 0 {
		return kit.Spec{}, false
	}
	return KitSpecs[i], true
}

// ForWeights returns the engine, other than llama.cpp, that can run a weights file.
func ForWeights(path string) (kit.Spec, bool) {
	for _, e := range KitSpecs {
		if e.Examine != nil && filepath.Ext(path) != ".gguf" {
			if _, err := e.Examine(path); err == nil {
				return e, true
			}
		}
	}
	return kit.Spec{}, false
}
