package speech

import (
	"context"
	_ "embed"
	"fmt"
	"path/filepath"
	"strings"

	"drayman/internal/core/launch"
	"drayman/internal/engine/audio"
	"drayman/internal/engine/kit"
	"drayman/internal/text/size"
)

//go:embed piper_helper.py
var piperScript []byte

// Piper speaks with one neural voice.
var Piper = kit.Spec{
	Name: launch.Piper, Kind: launch.Speech,
	Runtime: kit.Python{Packages: []string{"piper-tts==1.8.0", "onnxruntime==1.32.0"}, Check: "from piper import PiperVoice", Script: piperScript},
	Examine: func(weights string) (launch.About, error) {
		_, err := readVoice(weights)
		return launch.About{Family: strings.TrimSuffix(filepath.Base(weights), ".onnx")}, err
	},
	Memory: func(weights int64) int64 { return 2*weights + 200*size.MiB },
	Start:  startPiper,
}

// voice is the file that lies beside a voice's weights.
type voice struct {
	Language struct{ Family string }
	Speakers map[string]int `json:"speaker_id_map"`
	Audio    struct {
		Rate int `json:"sample_rate"`
	}
}

func readVoice(weights string) (v voice, err error) {
	if !kit.ReadJSON(weights+".json", &v) || v.Audio.Rate <= 0 {
		return v, fmt.Errorf("%s is not a Piper voice with its settings beside it in %s.json; try `source: hf:rhasspy/piper-voices:en_US-ljspeech-medium`",
			weights, filepath.Base(weights))
	}
	return v, nil
}

func startPiper(ctx context.Context, w kit.Worker) (kit.Routes, error) {
	v, err := readVoice(w.Weights)
	if err != nil {
		return nil, err
	} else if len(w.Args) > 0 {
		return nil, fmt.Errorf("%s takes no `args`; a voice's settings are in %s.json", launch.Piper, w.Weights)
	}
	helper, err := kit.StartHelper(ctx, w.Build, w.Weights)
	return routes(w.Build, func(ctx context.Context, req request) (audio.Clip, error) {
		// Piper would spell out text in another language letter by letter, without an error.
		if own := v.Language.Family; own != "" && req.Language != "" && own != family(req.Language) {
			return audio.Clip{}, kit.Invalid("this voice speaks %s, not %s; configure a voice for that language, or espeak-ng", own, family(req.Language))
		}
		call := map[string]any{"text": req.Input, "speed": req.Speed, "speaker": nil}
		if id, ok := v.Speakers[req.voice()]; ok {
			call["speaker"] = id
		}
		var reply struct{ PCM []byte }
		err := helper.Call(ctx, call, &reply)
		return audio.FromPCM(reply.PCM, v.Audio.Rate), err
	}), err
}
